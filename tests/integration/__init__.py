"""Tests that span packages: docs, installation, reference values and invariances."""
