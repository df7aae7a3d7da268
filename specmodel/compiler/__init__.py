"""Lowers a spec to the flat arrays that the kernels read."""
