"""The distance stage: learn the features' weights and the guide."""
