"""Optional products of a fitted version, each in a folder of its own."""
