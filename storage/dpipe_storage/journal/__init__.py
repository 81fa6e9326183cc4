"""Recorded decisions and confirmations, which lie beside the log. See docs/reference/store.md."""
