"""Compiles the densities of a channel to an event tape."""
