"""The top-down spectral partition. Every member of a team runs this code on its own rows of the graph."""
