"""Building a version's wavelet tree, and using its functions."""
