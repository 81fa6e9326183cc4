"""One map of a graph that falls into pieces.

An eigenvector lives on one component and is 0 on the others, so in the first few coordinates most pieces
would lie at the origin. Here each piece has its own eigenvectors from the first coordinate on, and is moved
to where the features' principal components put it. Within a piece, distances change only by a common factor.
"""

from dataclasses import dataclass

import numpy as np

from dpipe.space.points import Floats, Ints
from dpipe.version.islands import Islands, find_islands, tiles_of
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

# The solver cannot tell closer eigenvalues apart, so it mixes their vectors across components.
MIXED = 1e-4
# A direction with less than this share of a piece's largest variance is a trace of another piece's.
FAINT = 0.01
# So many of the largest pieces are kept clear of each other, by this share of the largest radius.
SEPARATED_PIECES = 500
CLEARANCE = 0.1
# Pieces are drawn in to so many of that radius, or a far one would shrink all the others to dots.
FARTHEST = 6.0


@dataclass(frozen=True)
class Frame:
    """A piece's own coordinates are these columns of Ψ, times the matrix."""

    columns: Ints
    matrix: Floats


@dataclass(frozen=True)
class MapLayout:
    islands: Islands
    psi: Rows
    components: Rows
    frames: dict[int, Frame]  # a piece without one is a point
    centres: Floats  # piece × the first one or two coordinates
    eigenvalues: Floats  # of the largest framed piece's coordinates, and then the others

    def place(self, coordinates: Floats, nodes: Ints) -> Floats:
        """Rows of Ψ_t, each in the piece of its node."""
        pieces = self.islands.piece_of(self.psi.take(nodes), self.components.take(nodes))
        placed = np.zeros_like(coordinates)
        for piece in self.frames.keys() & set(np.unique(pieces).tolist()):
            frame = self.frames[piece]
            rows = np.flatnonzero(pieces == piece)
            placed[rows, : len(frame.columns)] = coordinates[np.ix_(rows, frame.columns)] @ frame.matrix
        placed[:, : self.centres.shape[1]] += self.centres[pieces]
        return placed


@dataclass(frozen=True)
class _Moments:
    """For each piece: its nodes, their mean and spread in the features, their largest |ψ|, and ψᵀψ."""

    sizes: Floats
    means: Floats
    spreads: Floats
    peaks: Floats
    products: dict[int, Floats]  # for the components that have a map, over their own coordinates


def layout_of(store: Store, fit: Fit, pairs: Eigenpairs) -> MapLayout | None:
    """None for a graph of one piece, whose map needs no layout. It takes three passes over ψ."""
    islands = find_islands(store, pairs)
    if islands.pieces == 1:
        return None
    situations = Situations(store, fit.schema, fit.nodes)
    moments = _measure(situations, pairs, islands)
    values = np.array(pairs.eigenvalues)
    dimensions = min(2, len(values))
    frames = {
        piece: _frame(islands, piece, values, products)
        for piece, products in moments.products.items()
        if moments.spreads[piece] > 0 and (islands.peaks[piece] * ~islands.isolating[piece]).any()
    }

    # Each piece is drawn as large as it is in the features, and the largest keeps its diffusion distances.
    drawn = {
        piece: _spread(frame.matrix[:, :dimensions], moments.products[piece], moments.sizes[piece])
        for piece, frame in frames.items()
    }
    largest = max(frames, key=lambda piece: (moments.sizes[piece], moments.spreads[piece]), default=None)
    unit = 1.0 if largest is None else drawn[largest] / moments.spreads[largest]
    radii = unit * moments.spreads
    for piece, frame in frames.items():
        matrix = frame.matrix * radii[piece] / drawn[piece]
        frames[piece] = Frame(frame.columns, matrix)
        radii[piece] = np.linalg.norm(moments.peaks[piece, frame.columns] @ np.abs(matrix[:, :dimensions]))

    order = np.lexsort((*moments.means.T, -moments.sizes))[: np.count_nonzero(moments.sizes)]
    order = order[:SEPARATED_PIECES]
    centres = unit * _project(moments.means, order, moments.sizes[order], dimensions)
    if 0 < FARTHEST * radii.max() < np.abs(centres).max():
        centres *= FARTHEST * radii.max() / np.abs(centres).max()
    centres[order] = _separate(centres[order], radii[order])
    if largest is not None:
        own = frames[largest].columns[np.abs(frames[largest].matrix).argmax(axis=0)]
        values = np.append(values[own], np.delete(values, frames[largest].columns))
    psi, components = (Rows.of_array(store, f"{pairs.folder}/{name}") for name in ("psi", "component"))
    return MapLayout(islands, psi, components, frames, centres, values)


def _measure(situations: Situations, pairs: Eigenpairs, islands: Islands) -> _Moments:
    width = situations.sketch(situations.take(np.arange(1))).shape[1]
    sizes, squares = np.zeros((2, islands.pieces))
    sums = np.zeros((islands.pieces, width))
    peaks = np.zeros((islands.pieces, len(pairs.eigenvalues)))
    columns = {piece: np.flatnonzero(islands.peaks[piece]) for piece in pairs.leading}
    products: dict[int, Floats] = {piece: np.zeros((len(own), len(own))) for piece, own in columns.items()}
    for nodes, psi, components in tiles_of(situations.store, pairs):
        pieces = islands.piece_of(psi, components)
        vectors = situations.sketch(situations.take(nodes)).astype(float)
        np.add.at(sizes, pieces, 1)
        np.add.at(sums, pieces, vectors)
        np.add.at(squares, pieces, np.square(vectors).sum(axis=1))
        np.maximum.at(peaks, pieces, np.abs(psi))
        for piece, own in columns.items():
            block = psi[np.ix_(pieces == piece, own)]
            products[piece] += block.T @ block
    means = sums / sizes.clip(min=1)[:, None]
    variances = squares / sizes.clip(min=1) - np.square(means).sum(axis=1)
    return _Moments(sizes, means, np.sqrt(variances.clip(min=0)), peaks, products)


def _frame(islands: Islands, piece: int, values: Floats, products: Floats) -> Frame:
    """An orthogonal matrix that puts the coordinates which show the piece's shape first."""
    columns = np.flatnonzero(islands.peaks[piece])
    isolating = islands.isolating[piece, columns]
    can_mix = (np.count_nonzero(islands.peaks[:, columns], axis=0) > 1) & ~isolating
    joins_previous = can_mix[1:] & can_mix[:-1] & (-np.diff(values[columns]) < MIXED)
    matrix = np.eye(len(columns))
    # Components of one shape share their eigenvalues, so each has the same vector several times over.
    for run in np.split(np.arange(len(columns)), np.flatnonzero(~joins_previous) + 1):
        matrix[np.ix_(run, run)] = np.linalg.eigh(products[np.ix_(run, run)])[1][:, ::-1]
    variances = (matrix * (products @ matrix)).sum(axis=0)
    is_last = isolating | (variances < FAINT * variances[~isolating].max())
    return Frame(columns, matrix[:, is_last.argsort(kind="stable")])


def _spread(matrix: Floats, products: Floats, size: float) -> float:
    return float(np.sqrt(np.trace(matrix.T @ products @ matrix) / size))


def _project(means: Floats, chosen: Ints, sizes: Floats, dimensions: int) -> Floats:
    """All the means, on the principal axes of the chosen ones."""
    centred = means - np.average(means[chosen], axis=0, weights=sizes)
    axes = np.linalg.svd(centred[chosen] * np.sqrt(sizes)[:, None], full_matrices=False)[2][:dimensions]
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return np.pad(centred @ axes.T, ((0, 0), (0, dimensions - len(axes))))


def _separate(centres: Floats, radii: Floats) -> Floats:
    """Move each disc straight away from the first, until it overlaps no earlier one."""
    clearance = CLEARANCE * radii.max()
    for index in range(1, len(centres)):
        away = centres[index] - centres[0]
        length = np.linalg.norm(away)
        direction = away / length if length > 1e-6 * clearance else np.eye(len(away))[0]
        needed = radii[:index] + radii[index] + clearance
        for _ in range(index):
            offsets = centres[index] - centres[:index]
            lacking = np.square(needed) - np.square(offsets).sum(axis=1)
            overlaps = lacking > 1e-9 * np.square(needed)
            if not overlaps.any():
                break
            along = offsets[overlaps] @ direction
            centres[index] += direction * (np.sqrt(np.square(along) + lacking[overlaps]) - along).max()
    return centres
