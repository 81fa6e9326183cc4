"""Schema, encoder, distance and cells. NumPy alone."""
