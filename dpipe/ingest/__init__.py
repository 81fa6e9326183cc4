"""Reading tables and finding their schema."""
