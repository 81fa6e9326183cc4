"""Building on the served version: by inserting rows or by taking in actions, and the gate."""
