"""The evaluate stage: choose the rounds, calibrate them and score them."""
