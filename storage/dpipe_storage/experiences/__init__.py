"""The stored tables, and what has become of their rows."""
