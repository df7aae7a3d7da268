"""The Newton minimizer and the global search."""
