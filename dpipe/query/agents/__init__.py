"""Deciding by a team of agents, each with a share of a base."""
