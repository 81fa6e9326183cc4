"""The changes since a version was fitted, which a query lays over it. Start at overlay.py."""
