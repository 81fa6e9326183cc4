"""Neighbours, exact and approximate."""
