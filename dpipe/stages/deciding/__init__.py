"""Deciding for large tables on the workers."""
