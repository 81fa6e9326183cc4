"""Choosing which experiences to label."""
