"""From a text to a vector: the built-in encoder, and sentence models."""
