"""Summaries of a spec, and differences between two specs."""
