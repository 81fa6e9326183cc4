"""The diffusion operator, its eigenpairs and its maps."""
