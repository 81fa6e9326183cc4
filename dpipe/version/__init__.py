"""What a fit writes and a query reads: a version's record, its nodes, their search, and the overlay."""
