"""Yields, pulls, impacts and goodness-of-fit statistics."""
