"""Fields: the known actions, spread over the graph. One member's rows, and sixteen values at a time.

A field is a label walk, Poisson learning, a walk that a first walk has adapted, or a regression on ψ.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.rounds.votes import Values, Votes
from dpipe.space.hashing import mix
from dpipe.spectral.kernels import Array, Block, new_block
from dpipe.spectral.lanes import WIDTH
from dpipe.spectral.share import Share
from dpipe.spectral.team import total
from dpipe.spectral.walk import Walk

# An adapted walk's first guess: its steps, and what a sure change of action adds to an edge's exponent.
GUESS_STEPS = 16
GUESS_EXPONENT = 8.0
# Of the eigenvectors' mean square on the labelled rows.
RIDGE = 0.01

# The index of a setting, the first of the values, and the field for them on the member's rows.
Pieces = Iterator[tuple[int, int, Array]]


@dataclass(frozen=True)
class FieldLabels:
    """What may be spread: the prior, and for a tile the summed outcomes of each value at each node."""

    prior: Votes
    counts: Callable[[slice], Array]

    @property
    def values(self) -> Values:
        return self.prior.values


def walked(walk: Walk, labels: FieldLabels, steps: Sequence[int], *, poisson: bool = False) -> Pieces:
    """Poisson learning iterates u ← D⁻¹b + Pu, where b is the labels less their mean: the same sum."""
    share = walk.share
    values = labels.values

    def sources(start: int, index: int) -> Block:
        tile = share.tiles[index]
        columns = slice(start, start + WIDTH)
        counts = labels.counts(tile)
        picked = counts[:, columns]
        if poisson:
            picked = (picked - (values.sums(counts) * labels.prior.totals)[:, columns]) / walk.degrees(index)[
                :, None
            ]
        return _padded(picked / share.read(share.source.multiplicity, tile)[:, None])

    for start in range(0, values.count, WIDTH):
        for setting, field in enumerate(walk.sums(lambda index, start=start: sources(start, index), steps)):  # type: ignore[misc]
            yield setting, start, field[: share.rows, : values.count - start]


def adapted(walk: Walk, labels: FieldLabels, steps: Sequence[int]) -> Pieces:
    """Edges between nodes whose first guesses differ are weakened. Many values share random directions."""
    share = walk.share
    values = labels.values
    directions = np.eye(values.count, WIDTH - 1)
    if values.count >= WIDTH:
        keys = labels.prior.turns[0] * len(values.sizes) + values.parts
        directions = (
            2.0 * (mix(keys)[:, None] >> np.arange(WIDTH - 1, dtype=np.uint64) & np.uint64(1)) - 1
        ) / np.sqrt(WIDTH - 1)
    # The last column carries the mass that has arrived, to divide by.
    mixing = np.column_stack([directions, np.full(values.count, 1 / len(values.sizes))])

    def sources(index: int) -> Block:
        tile = share.tiles[index]
        return _padded(labels.counts(tile) @ mixing / share.read(share.source.multiplicity, tile)[:, None])

    walk.weigh()
    (guess,) = walk.sums(sources, [GUESS_STEPS])
    guess /= guess[:, -1:].clip(min=1e-30)
    guess[:, -1] = 0
    guess *= np.sqrt(GUESS_EXPONENT / 2 / len(values.sizes))
    share.fill_halo(guess)
    walk.weigh(guess)
    yield from walked(walk, labels, steps)


def regressed(
    share: Share,
    labels: FieldLabels,
    psi: Callable[[slice], Array],
    component: Callable[[slice], Array],
    components: int,
    counts: Sequence[int],
) -> Pieces:
    """Ridge regression on the first so many ψ, with a level for each component."""
    values = labels.values
    field = new_block(share.rows)
    fits = [
        _regression(share, labels, part, psi, component, components, max(counts))
        for part in range(len(values.sizes))
    ]
    for setting, count in enumerate(counts):
        slopes = [np.linalg.solve(gram[:count, :count], cross[:count]) for gram, cross, _, _ in fits]
        levels = np.hstack(
            [
                means - centres[:, :count] @ slope
                for (_, _, centres, means), slope in zip(fits, slopes, strict=True)
            ]
        )
        reached = np.hstack(
            [np.broadcast_to(means.sum(axis=1, keepdims=True) > 0, means.shape) for *_, means in fits]
        )
        for start in range(0, values.count, WIDTH):
            columns = slice(start, start + WIDTH)
            for tile in share.tiles:
                rows = component(tile)
                fitted = psi(tile)[:, :count] @ np.hstack(slopes)[:, columns] + levels[rows, columns]
                field[tile] = _padded(fitted * reached[rows, columns])
            yield setting, start, field[:, : values.count - start]


def _regression(
    share: Share,
    labels: FieldLabels,
    part: int,
    psi: Callable[[slice], Array],
    component: Callable[[slice], Array],
    components: int,
    width: int,
) -> tuple[Array, Array, Array, Array]:
    """One part's normal equations within components, and each component's mean ψ and mean label."""
    columns = labels.values.columns([part])
    moments = np.zeros((width, width + len(columns)))
    sums = np.zeros((components, width + len(columns) + 1))
    for tile in share.tiles:
        counts = labels.counts(tile)[:, columns]
        rows = np.flatnonzero(counts.any(axis=1))
        counts = counts[rows]
        coordinates = psi(tile)[rows, :width].astype(np.float64)
        known = counts.sum(axis=1, keepdims=True)
        terms = np.hstack([known * coordinates, counts, known])
        moments += coordinates.T @ terms[:, :-1]
        np.add.at(sums, component(tile)[rows], terms)
    moments = total(share.team, moments)
    sums = total(share.team, sums)
    means = sums[:, :-1] / sums[:, -1:].clip(min=1e-300)
    ridge = (RIDGE * np.trace(moments) / width or 1) * np.eye(width)
    moments = moments - sums[:, :width].T @ means
    return moments[:, :width] + ridge, moments[:, width:], means[:, :width], means[:, width:]


def _padded(columns: Array) -> Block:
    block = new_block(len(columns))
    block[:, : columns.shape[1]] = columns
    return block
