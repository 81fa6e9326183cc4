"""The numerics of wavelets, groups, agents and value functions, as functions of arrays."""
