"""Features that give the action away, as a record of it does, and numbers that stand for missing."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from dpipe.ingest.blocks import read_runs
from dpipe.ingest.encode import encode_labels, encode_table
from dpipe.messages import listed
from dpipe.rounds.votes import Values
from dpipe.space.encoder import Encoder
from dpipe.space.points import Ints, Points
from dpipe.space.schema import Schema
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.store import Store

SAMPLE_RUNS = 16
RUN_ROWS = 256
# Pairs are tried among so many features, those with the fewest values.
MOST_PAIRED = 32
# Alike rows must disagree this much less often than any two rows do, where chance would give enough to tell.
DISAGREEMENT = 0.01
LEAST_EXPECTED = 50
STAND_IN_GAP = 0.5  # of the range

_like_stand_in = re.compile(r"-?99+|-9|-[1-9]00+").fullmatch


def find_suspects(store: Store, contents: Contents, schema: Schema) -> list[str]:
    """Warnings that only a sample of whole rows can give."""
    encoder = Encoder(replace(schema, features=tuple(each for each in schema.features if not each.embedding)))
    if (sample := _sample(store, contents, encoder)) is None:
        return []
    points, actions = sample
    return _giveaways(encoder, points, actions) + _stand_ins(encoder, points) + _far_values(schema)


def _far_values(schema: Schema) -> list[str]:
    found: dict[float, list[str]] = {}
    for feature in schema.features:
        for extreme, end in zip(feature.extremes, (feature.low, feature.high), strict=False):
            if feature.kind == "number" and extreme != end:
                found.setdefault(extreme, []).append(feature.name)
    return [
        f"{listed(names)} {'has' if len(names) == 1 else 'have'} {value:.15g}, far from the other values, "
        f"which alone set the scale. If it means unknown, give --missing={value:.15g}."
        for value, names in found.items()
    ]


def _stand_ins(encoder: Encoder, points: Points) -> list[str]:
    """Of a number such as −999 that comes often, at one end of a range and apart from the rest."""
    found: dict[float, list[str]] = {}
    for feature, scaled in zip(encoder.scaled, points.numbers.T, strict=True):
        for end, value in enumerate((feature.low, feature.high)):
            if feature.kind != "number" or feature.extremes or not _like_stand_in(f"{value:.15g}"):
                continue
            gaps = np.abs(scaled[scaled != end] - end)
            least = STAND_IN_GAP if end else min(STAND_IN_GAP, -value / (feature.high - feature.low) * 0.999)
            if len(scaled) - len(gaps) >= 3 and len(np.unique(gaps)) > 3 and gaps.min() >= least > 0:
                found.setdefault(value, []).append(feature.name)
    return [
        f"{listed(names)} often {'has' if len(names) == 1 else 'have'} {value:.15g}, far from the other "
        f"values. If that means unknown, give --missing={value:.15g}, or list it under [missing] in a "
        "--schema file."
        for value, names in found.items()
    ]


def _giveaways(encoder: Encoder, points: Points, actions: Ints) -> list[str]:
    """A warning for each feature, or else pair, that all but settles a part."""
    names = [feature.name for feature in encoder.features]
    ranks = [np.unique(column, return_inverse=True)[1] for column in (*points.numbers.T, *points.codes.T)]
    found: dict[tuple[str, ...], list[str]] = {}
    for part, truth in zip(encoder.schema.parts, actions.T, strict=True):
        known = truth >= 0
        keys = {name: rank[known] for name, rank in zip(names, ranks, strict=True)}
        for features in _settling(keys, {feature.name for feature in encoder.scaled}, truth[known]):
            found.setdefault(features, []).append(part.name)
    return [
        f"{' with '.join(map(repr, features))} gives away {listed(parts)} almost exactly. That is fine if "
        "it is known before the decision; if it is recorded afterwards, leave it out with --ignore."
        for features, parts in found.items()
    ]


def _sample(store: Store, contents: Contents, encoder: Encoder) -> tuple[Points, Ints] | None:
    """Runs of rows from all over the store, shuffled, since neighbouring rows tend to share their action."""
    points = []
    actions = []
    for piece in read_runs(store, contents, SAMPLE_RUNS, RUN_ROWS):
        points.append(encode_table(encoder, piece).points)
        actions.append(encode_labels(encoder, piece).actions)
    if not points:
        return None
    order = np.random.default_rng(0).permutation(sum(map(len, points)))
    return Points.join(points)[order], Values.of(encoder.schema).of_actions(np.concatenate(actions)[order])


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
    differ = np.diff(truth[order]) != 0
    alike = np.diff(key[order]) == 0
    if 2 * np.count_nonzero(alike) >= len(key):
        differ = differ[alike]
        unavoidable = 0
    elif ordered:
        unavoidable = int(np.count_nonzero(np.bincount(truth))) - 1
    else:
        return False
    expected = chance * len(differ) - unavoidable
    return expected >= LEAST_EXPECTED and int(differ.sum()) - unavoidable <= DISAGREEMENT * expected
