"""What users call for wavelets, groups, agents and value functions. `dpipe` loads each lazily."""
