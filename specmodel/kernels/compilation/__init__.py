"""Compiles the kernels ahead of time into shared libraries. A wheel does not contain it."""
