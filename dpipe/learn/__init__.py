"""Learning a distance and a guide from a bounded sample. The only scikit-learn models."""
