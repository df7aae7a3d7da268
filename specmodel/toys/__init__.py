"""Ensembles of pseudo-experiments: generation, fitting, parallel execution and summaries."""
