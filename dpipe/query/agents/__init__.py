"""Deciding by a team of agents, each with a share of a base."""

# By default an agent holds just under twice an equal share.
OVERLAP = 0.9
