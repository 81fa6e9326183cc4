"""Changing a store without a cluster: adding, holding, withdrawing, exporting, verifying and pruning."""
