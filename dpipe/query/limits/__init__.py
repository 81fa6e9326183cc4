"""What a caller rules out: precedents by `where`, and actions by `accept`."""
