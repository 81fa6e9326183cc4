"""The spectrum stage: find each map's eigenpairs."""
