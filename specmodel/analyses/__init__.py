"""One module for each analysis: its options, its method and its result."""
