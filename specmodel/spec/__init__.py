"""The native format: its pydantic models, formula syntax, checks and digest."""
