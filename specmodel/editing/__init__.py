"""Builds, combines, prunes, renames and converts specs."""
