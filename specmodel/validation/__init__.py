"""Checks of a spec, and the translation of pydantic's errors."""
