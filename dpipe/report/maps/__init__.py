"""A sample of rows in a map: their places, their colours and their cells."""
