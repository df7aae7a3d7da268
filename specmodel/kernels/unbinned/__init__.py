"""Evaluation and integration of densities over events."""
