"""Dividing situations among agents."""
