"""Wavelets, groups, agents and value functions, as far as they need no cluster."""
