"""Finds and loads the compiled kernel libraries. A source tree also rebuilds outdated ones."""
