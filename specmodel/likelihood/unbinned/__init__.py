"""Probability densities and event lists for unbinned channels."""
