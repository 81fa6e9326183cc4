"""Deciding by value."""
