"""Diffusion wavelets: a basis at every scale of the graph."""
