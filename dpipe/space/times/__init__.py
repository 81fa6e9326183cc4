"""What a cell means as a date, a time of day or a duration, and in which zone."""
