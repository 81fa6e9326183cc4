"""Answers for whole tables. Unlike a single decision, these need Arrow and pandas."""
