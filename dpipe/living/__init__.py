"""Changing a store between fits: adding, holding, withdrawing, exporting, verifying and pruning."""
