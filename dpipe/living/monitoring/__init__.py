"""Comparing recorded decisions and their confirmations with what a version promised."""
