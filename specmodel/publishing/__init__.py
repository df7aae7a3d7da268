"""Publishes a spec with its results, and verifies them."""
