"""Fitting a value function to logged episodes."""
