"""Features, and one definition for each kind. `registry` lists the kinds."""
