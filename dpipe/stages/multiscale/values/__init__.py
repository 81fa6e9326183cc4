"""Finding a policy from a version's transitions."""
