"""The steps that build on a fitted version."""
