"""The neighbours stage: build the graph."""
