"""Event selection by a discriminant: its cuts, their significance, and density ratios."""
