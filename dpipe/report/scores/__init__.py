"""How good the decisions are, on the rows that no choice saw."""
