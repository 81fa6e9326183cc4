"""The store's layout: arrays, log and versions."""
