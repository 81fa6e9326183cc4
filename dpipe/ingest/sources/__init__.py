"""What a user names as a table: files, folders, standard input and frames."""
