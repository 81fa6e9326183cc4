"""The maps: their spectra, the graph's health, and a sample of rows with their places and colours."""
