"""Giving each agent a store of its own."""
