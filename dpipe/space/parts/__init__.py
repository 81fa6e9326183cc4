"""One definition for each kind of part of an action."""
