"""The whole actions that experiences took, commonest first."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.messages import listed
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.votes import Values
from dpipe.space.hashing import extend
from dpipe.space.order import parts_by_name
from dpipe.space.points import Ints
from dpipe.space.schema import Schema
from dpipe.version.situations import Situations
from dpipe_storage.tables import Tally

MOST_ACTIONS = 4096


def find_actions(run: Run, situations: Situations, visible: int) -> tuple[Ints, Ints]:
    """Those of these folds with every part known, and how often each was taken."""
    tallies = run.each(
        "listing actions", partial(_of_shard, situations, visible), range(len(situations.nodes.shards))
    )
    merged = _merged(situations.schema, np.concatenate(tallies))
    return merged[:, Tally.ACTION :], merged[:, Tally.COUNT]


def undecidable(situations: Situations, whole_actions: Ints | None) -> Iterator[str]:
    """Warnings of stored values that no decision can have."""
    prior = situations.prior.votes(ALL_FOLDS)
    for index in np.flatnonzero(prior.values.is_category).tolist():
        part = situations.schema.parts[index]
        reasons = {
            "--weight is 0 wherever they were taken": prior.totals[0, prior.values.columns([index])] == 0
        }
        if whole_actions is not None and len(whole_actions):
            absent = ~np.isin(np.arange(len(part.values)), whole_actions[:, index])
            reasons["no whole action has them. Fit with --part-by-part to allow them"] = absent
        for reason, lost in reasons.items():
            if names := [part.values[code] for code in np.flatnonzero(lost)]:
                yield f"{part.name!r} will never be decided as {listed(names)}: {reason}."


def _of_shard(situations: Situations, visible: int, shard: int) -> Ints:
    tallies = situations.rows("tallies").chunk(shard).copy()
    # Any amount may go with any categories.
    tallies[:, Tally.ACTION :] *= Values.of(situations.schema).is_category
    return _merged(
        situations.schema,
        tallies[(tallies[:, Tally.ACTION :] >= 0).all(axis=1) & (visible >> tallies[:, Tally.FOLD] & 1 != 0)],
    )


def _merged(schema: Schema, tallies: Ints) -> Ints:
    hashes = extend(np.zeros(len(tallies), np.uint64), tallies[:, Tally.ACTION :])
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    merged = tallies[firsts]
    merged[:, Tally.COUNT] = np.bincount(places, tallies[:, Tally.COUNT])
    # Equally common actions go by their values' codes, which follow the content.
    codes = merged[:, Tally.ACTION :].T[parts_by_name(schema)]
    return merged[np.lexsort((*codes, -merged[:, Tally.COUNT]))[:MOST_ACTIONS]]
