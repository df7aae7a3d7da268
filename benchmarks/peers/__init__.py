"""The tools that specmodel is timed against. Each runs in an environment of its own."""
