"""A version's groups, as they are recorded and read."""
