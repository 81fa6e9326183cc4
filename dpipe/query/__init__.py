"""The query helper."""
