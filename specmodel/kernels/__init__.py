"""Numerical code, compiled ahead of time for all models. It sees arrays, never names."""
