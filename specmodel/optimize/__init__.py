"""Minimizers, covariances, profiles and root finding."""
