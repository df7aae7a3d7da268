"""Model builders, assertions and paths that several test modules share."""
