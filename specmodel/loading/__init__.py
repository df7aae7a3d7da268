"""Loads and validates files in any supported format."""
