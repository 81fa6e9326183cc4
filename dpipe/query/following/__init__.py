"""Watching a situation after it has been decided."""
