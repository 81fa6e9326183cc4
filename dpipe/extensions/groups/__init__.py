"""A hierarchy of similar situations, each described."""
