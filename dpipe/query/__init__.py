"""Deciding from a stored version, with no cluster."""
