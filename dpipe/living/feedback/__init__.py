"""Recording decisions, and confirming them as experiences."""
