"""Signs that rows belong together, and should have been held out together."""

from collections.abc import Mapping, Sequence

import numpy as np

from dpipe.space.points import Ints

LEAST_PAIRS = 30
# Neighbours share a column's value at least this often, and this many times as often as any two rows do.
SHARED = 0.3
ENRICHED = 8
# Or at least half are within this share of the table of each other, beyond chance.
NEARBY = 0.01
Row = Mapping[str, object]


def group_warning(
    columns: Sequence[str], rows: Sequence[Row], neighbors: Sequence[Row], places: Ints, experiences: int
) -> str | None:
    """From some rows, the nearest neighbour of each, and the places of both in the table (2 × row)."""
    if len(rows) < LEAST_PAIRS:
        return None
    shares = {}
    for name in columns:
        own, theirs = (np.array([row.get(name) for row in side], object) for side in (rows, neighbors))
        same = (own[:, None] == theirs) & np.array([value is not None for value in own])[:, None]
        shared = float(same.diagonal().mean())
        if shared >= max(SHARED, ENRICHED * (same.sum() - same.trace()) / (same.size - len(same))):
            shares[name] = shared
    if shares:
        name = max(shares, key=shares.__getitem__)
        return (
            f"{shares[name]:.0%} of held-out rows have the same {name!r} as their nearest neighbour. If new "
            f"situations will have a new {name!r}, the score is too high: fit with --group {name}."
        )
    is_nearby = np.abs(places[0][:, None] - places[1]) <= NEARBY * experiences
    # The labelled rows may all lie together, as a few sheets do, and then any two of them are close.
    chance = is_nearby.mean()
    if 2 * (nearby := is_nearby.diagonal().mean()) >= 1 + chance and chance < 0.5:
        return (
            f"{nearby:.0%} of held-out rows have their nearest neighbour close by in the table. If the rows "
            "come in groups or as a series, the score is too high: fit with --group or --time."
        )
    return None
