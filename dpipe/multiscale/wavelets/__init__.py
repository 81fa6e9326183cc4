"""Diffusion wavelets: the tree, its transforms, and the coarse graph that stands in for a large one."""
