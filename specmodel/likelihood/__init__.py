"""The likelihood protocols, the compiled likelihood, Python terms and data."""
