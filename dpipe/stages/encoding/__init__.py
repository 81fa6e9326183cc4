"""The encoding stage, for texts and vectors."""
