"""Comparing the decisions of two versions."""
