"""Holding rows out, scoring rounds and choosing among them."""
