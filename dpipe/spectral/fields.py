"""Fields, which spread the known actions over the graph, sixteen values at a time on each member's rows.

A field comes from a label walk, Poisson learning, a walk on reweighted edges, or a regression on ψ.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from dpipe.lanes import WIDTH
from dpipe.rounds.prior import Prior
from dpipe.rounds.votes import Values, Votes
from dpipe.space.hashing import mix
from dpipe.spectral.kernels import Array, Block, new_block
from dpipe.spectral.share import Share
from dpipe.spectral.team import total
from dpipe.spectral.walk import Walk

# The steps of an adapted walk's first pass, and what an edge's exponent gains if its ends fully disagree.
GUESS_STEPS = 16
GUESS_EXPONENT = 8.0
# The ridge penalty, as a share of the eigenvectors' mean square on the labelled rows.
RIDGE = 0.01

# The index of a setting, the first of the values, and the field for them on the member's rows.
Pieces = Iterator[tuple[int, int, Array]]


@dataclass(frozen=True)
class FieldLabels:
    """The known actions: their prior, and a function that gives a tile's counts by node and value."""

    prior: Votes
    counts: Callable[[slice], Array]

    @property
    def values(self) -> Values:
        return self.prior.values


def walked(walk: Walk, labels: FieldLabels, steps: Sequence[int], *, poisson: bool = False) -> Pieces:
    """Yield a label walk. Poisson learning is the same sum with the sources D⁻¹b, for centred labels b."""

    def sources(columns: slice, tile: slice) -> Array:
        counts = labels.counts(tile)
        return (_centred(counts, labels.prior) if poisson else counts)[:, columns]

    return _spread(walk, sources, labels.values.count, steps, poisson)


def walked_by_folds(
    walk: Walk,
    prior: Prior,
    counts: Callable[[int, slice], Array],
    first_steps: Mapping[int, csr_array],
    steps: Sequence[int],
    *,
    poisson: bool = False,
) -> dict[int, Array]:
    """Return `walked` as setting × question × value, for each mask of visible folds in `first_steps`.

    A walk is linear, so the masks share its products: their columns lie side by side in the blocks, and a
    mask's field may be the sum of its folds' fields. Where labels are few, a fold has few of the values.
    """
    addends = min(
        {visible: [visible] for visible in first_steps},
        _shown_together(len(prior.weights), first_steps),
        key=lambda masks: len(_columns(prior, masks)),
    )
    columns = _columns(prior, addends)
    means = {
        visible: np.zeros((len(steps), step.shape[0], prior.values.count), np.float32)
        for visible, step in first_steps.items()
    }

    def sources(block: slice, tile: slice) -> Array:
        return np.hstack([counts(folds, tile)[:, values] for folds, _, values in _runs(columns[block])])

    for setting, start, field in _spread(walk, sources, len(columns), steps, poisson):
        runs = list(_runs(columns[start : start + WIDTH]))
        for visible in {visible for folds, _, _ in runs for visible in addends[folds]}:
            reached = after_step(first_steps[visible], field)
            for folds, places, values in runs:
                if visible in addends[folds]:
                    means[visible][setting][:, values] += reached[:, places]
    if poisson:
        return {visible: _centred(field, prior.votes(visible)) for visible, field in means.items()}
    return means


def after_step(step: csr_array, field: Array) -> Array:
    """Return step @ field. Given some columns of a block, SciPy would first copy all of their rows."""
    shape = (step.shape[0], step.nnz)
    return np.asarray(csr_array((step.data, np.arange(step.nnz), step.indptr), shape) @ field[step.indices])


def _shown_together(folds: int, masks: Collection[int]) -> dict[int, list[int]]:
    """Join the folds that the same masks show. Return each union, with those masks."""
    unions: Counter[tuple[int, ...]] = Counter()
    for fold in range(folds):
        unions[tuple(mask for mask in masks if mask >> fold & 1)] += 1 << fold
    return {union: list(showing) for showing, union in unions.items() if showing}


def _columns(prior: Prior, masks: Iterable[int]) -> Array:
    """Return a row of mask and value for each value that a mask's folds have."""
    pairs = [(mask, value) for mask in masks for value in np.flatnonzero(prior.counts(mask))]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _runs(columns: Array) -> Iterator[tuple[int, Array, Array]]:
    """Yield each mask of some columns, with its places among them and its values."""
    for mask in dict.fromkeys(columns[:, 0].tolist()):
        places = np.flatnonzero(columns[:, 0] == mask)
        yield mask, places, columns[places, 1]


def _centred(counts: Array, prior: Votes) -> Array:
    return np.asarray(counts - prior.values.sums(counts) * prior.totals, np.float32)


def _spread(
    walk: Walk, sources: Callable[[slice, slice], Array], width: int, steps: Sequence[int], by_degree: bool
) -> Pieces:
    """Walk `width` columns. `sources` gives a tile of some of them, summed over each node's copies."""
    share = walk.share

    def block(start: int, index: int) -> Block:
        divisors = walk.copies(index) * (walk.degrees(index) if by_degree else 1)
        return _padded(sources(slice(start, start + WIDTH), share.tiles[index]) / divisors[:, None])

    for start in range(0, width, WIDTH):
        for setting, field in enumerate(walk.sums(partial(block, start), steps)):
            yield setting, start, field[: share.rows, : width - start]


def adapted(walk: Walk, labels: FieldLabels, steps: Sequence[int]) -> Pieces:
    """Yield a label walk in which edges are weakened if a first walk predicts differently at their ends.

    If the values do not fit into one block, the first walk uses a random projection of them.
    """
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
        return _padded(labels.counts(share.tiles[index]) @ mixing / walk.copies(index)[:, None])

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
    """Yield a ridge regression on the first ψ, for each of `counts`. Each component has its own intercept."""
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
    """Return one part's normal equations, centred by component, and each component's mean ψ and label."""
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
