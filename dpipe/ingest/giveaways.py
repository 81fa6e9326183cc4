"""Features that give the action away: often a record of the decision, which a new situation will not have."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from dpipe.ingest.encode import encode_labels, encode_table, read_stored
from dpipe.ingest.names import listed
from dpipe.space.encoder import Encoder
from dpipe.space.points import Ints, Points
from dpipe.space.schema import Schema
from storage.contents import Batch
from storage.store import Store

SAMPLE_RUNS = 16
RUN_ROWS = 256
# Pairs are tried among so many features, those with the fewest values.
MOST_PAIRED = 32
# Alike rows must disagree this much less often than any two rows do, where chance would give enough to tell.
DISAGREEMENT = 0.01
LEAST_EXPECTED = 50


def find_giveaways(store: Store, batches: Sequence[Batch], schema: Schema) -> list[str]:
    """A warning for each feature, or else pair, that all but settles a part in a sample of the rows."""
    encoder = Encoder(schema)
    points, actions = _sample(store, batches, encoder)
    names = [feature.name for feature in (*encoder.scaled, *encoder.coded)]
    ranks = [np.unique(column, return_inverse=True)[1] for column in (*points.numbers.T, *points.codes.T)]
    found: dict[tuple[str, ...], list[str]] = {}
    for part, truth in zip(schema.parts, actions.T, strict=True):
        known = truth >= 0
        keys = {name: rank[known] for name, rank in zip(names, ranks, strict=True)}
        for features in _settling(keys, {feature.name for feature in encoder.scaled}, truth[known]):
            found.setdefault(features, []).append(part.name)
    return [
        f"{' with '.join(map(repr, features))} gives away {listed(parts)} almost exactly. That is fine if "
        "it is known before the decision; if it is recorded afterwards, leave it out with --ignore."
        for features, parts in found.items()
    ]


def _sample(store: Store, batches: Sequence[Batch], encoder: Encoder) -> tuple[Points, Ints]:
    """Runs of rows from all over the store, shuffled, since neighbouring rows tend to share their action."""
    rows = sum(batch.rows for batch in batches)
    stride = max(RUN_ROWS, -(-rows // SAMPLE_RUNS))
    points, actions = [], []
    for start in range(0, rows, stride):
        for piece in read_stored(store, batches, start, start + RUN_ROWS):
            points.append(encode_table(encoder, piece).points)
            actions.append(encode_labels(encoder, piece).actions)
    order = np.random.default_rng(0).permutation(sum(map(len, points)))
    return Points.join(points)[order], np.concatenate(actions)[order]


def _settling(keys: dict[str, Ints], scaled: set[str], truth: Ints) -> Iterator[tuple[str, ...]]:
    counts = np.bincount(truth)
    chance = 1 - float(np.square(counts / max(1, len(truth))).sum())
    if chance * len(truth) < LEAST_EXPECTED:
        return
    alone = [name for name, key in keys.items() if _settles(key, truth, chance, ordered=name in scaled)]
    yield from ((name,) for name in alone)
    if not alone:
        coarsest = sorted(keys, key=lambda name: keys[name].max())[:MOST_PAIRED]
        for left, right in combinations(coarsest, 2):
            if _settles(keys[left] * (keys[right].max() + 1) + keys[right], truth, chance, ordered=False):
                yield left, right
                return


def _settles(key: Ints, truth: Ints, chance: float, *, ordered: bool) -> bool:
    """Whether rows with equal keys, or with adjacent ones if they are `ordered`, share their action."""
    # NumPy sorts 16-bit keys by radix, several times faster.
    order = key.astype(np.min_scalar_type(key.max())).argsort(kind="stable")
    differ, alike = np.diff(truth[order]) != 0, np.diff(key[order]) == 0
    if 2 * np.count_nonzero(alike) >= len(key):
        differ = differ[alike]
        unavoidable = 0
    elif ordered:
        unavoidable = int(np.count_nonzero(np.bincount(truth))) - 1
    else:
        return False
    expected = chance * len(differ) - unavoidable
    return expected >= LEAST_EXPECTED and int(differ.sum()) - unavoidable <= DISAGREEMENT * expected
