"""Votes and confidence: one code for evaluating and for serving."""
