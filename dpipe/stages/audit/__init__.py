"""The audit: which stored actions are likeliest to be wrong."""
