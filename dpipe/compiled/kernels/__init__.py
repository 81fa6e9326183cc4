"""The compiled loops. `entries` has those that Python calls."""
