"""The report of a version: one HTML file. Start at page.py."""
