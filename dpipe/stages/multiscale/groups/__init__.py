"""Cutting a version into groups, and describing them."""
