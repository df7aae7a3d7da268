"""Runs many analyses: those of a spec, or one over a patch set."""
