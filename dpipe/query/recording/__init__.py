"""What is recorded of a decision. `dpipe.living.feedback` confirms and erases the records."""
