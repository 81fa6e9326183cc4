"""What each column holds, gathered once as it is read. The schema is found from these profiles."""
