"""What a new table changes: which of its rows are new, repeated or corrected."""
