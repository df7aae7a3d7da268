"""One self-contained HTML page about a model, and results as HTML tables."""
