"""The diffusion wavelet tree of a symmetric operator T with ‖T‖ ≤ 1 (Coifman and Maggioni).

Level j has n_j orthonormal scaling functions, the columns of Φ_j (nodes by n_j), and T_j such that

    Φ_0 = I,    Φ_j = Φ_(j-1) S_j,    T_j = S_jᵀ T_(j-1)² S_j,    ‖Φ_j T_j Φ_jᵀ - T^(2^j)‖₂ ≤ precision.

Φ_j spans the range of T^(2^(j-1)) to the precision. The level's wavelets Φ_(j-1) W_j span what Φ_j leaves
of Φ_(j-1): [S_j | W_j] is an orthogonal matrix. So the last level's scaling functions and the wavelets of
all levels are together an orthonormal basis for functions on the nodes.

[S_j | W_j] is block diagonal over compact pieces of the graph, which merge as the functions grow fewer.
That keeps the bases exactly orthonormal and the early powers sparse, for somewhat more functions than the
rank of the power. Once one block holds them all, n_j is that rank.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dpipe.errors import InputError
from dpipe.extensions.wavelets.blocks import Indices, blocks_of, places_of
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.extensions.wavelets.rotation import Dense, rotation_of
from dpipe.extensions.wavelets.squaring import Strip, product_rows, sparse_of, strip_of

DEPTH = 20
BLOCK_SIZE = 1280
MOST_ENTRIES = 100_000_000
# A rotation fills its block's rows of every later power, so it must drop this share of the block.
LEAST_SHED_SHARE = 0.25


class FillInError(InputError):
    """A power of the operator has more entries than were allowed."""


@dataclass(frozen=True)
class Level:
    """Level j of a tree. At level 0 `scaling` is the identity, there are no wavelets and `power` is T."""

    scaling: sparse.csr_array
    """S_j, n_(j-1) by n_j: each column is a scaling function, written on those of level j - 1."""
    wavelets: sparse.csr_array
    """W_j, n_(j-1) by n_(j-1) - n_j: each column is a wavelet, written on the scaling functions of level
    j - 1. A level that sheds nothing has none, and its `scaling` is a permutation."""
    _power: sparse.csr_array | Callable[[], sparse.csr_array] = field(repr=False)
    """The power, or a function that reads it. Powers take most of the space, and transforms need none."""
    centers: Indices
    """The node that each scaling function is centred on."""
    wavelet_centers: Indices
    """The node that each wavelet is centred on. Every node is the centre of one function of the basis."""

    @cached_property
    def power(self) -> sparse.csr_array:
        """T_j, n_j by n_j and symmetric: T^(2^j) written on this level's scaling functions."""
        return self._power() if callable(self._power) else self._power

    @property
    def size(self) -> int:
        """n_j, the number of scaling functions."""
        return len(self.centers)


@dataclass(frozen=True)
class Tree:
    """`levels[j]` is level j, from 0. Signals and coefficients are vectors, or matrices of such columns."""

    levels: tuple[Level, ...]
    precision: float

    def extend(self, level: int, coefficients: ArrayLike) -> Dense:
        """Φ_level c: the values at the nodes of a combination of the level's scaling functions."""
        values = _with_rows(coefficients, self._down_to(level)[-1].size)
        for step in reversed(self._down_to(level)[1:]):
            values = step.scaling @ values
        return values

    def restrict(self, level: int, signal: ArrayLike) -> Dense:
        """Φ_levelᵀ f: the coefficients of a signal on the level's scaling functions."""
        values = _with_rows(signal, self.levels[0].size)
        for step in self._down_to(level)[1:]:
            values = step.scaling.T @ values
        return values

    def scaling_functions(self, level: int) -> Dense:
        """Φ_level as a dense array, nodes by n_level."""
        return self.extend(level, np.eye(self._down_to(level)[-1].size))

    def wavelet_functions(self, level: int) -> Dense:
        """Φ_(level-1) W_level as a dense array, nodes by n_(level-1) - n_level."""
        return self.extend(max(level - 1, 0), self._down_to(level)[-1].wavelets.toarray())

    def diffuse(self, level: int, signal: ArrayLike) -> Dense:
        """T^(2^level) f to the precision, through the compressed power."""
        return self.extend(level, self._down_to(level)[-1].power @ self.restrict(level, signal))

    def forward(self, signal: ArrayLike) -> Dense:
        """A signal's coefficients, one for each node, from coarse to fine.

        The last level's scaling functions come first, then its wavelets, then those of the level before,
        and so on. So the first n_j coefficients describe the signal's part in the span of Φ_j.
        """
        values = _with_rows(signal, self.levels[0].size)
        details = []
        for step in self.levels[1:]:
            details.append(step.wavelets.T @ values)
            values = step.scaling.T @ values
        return np.concatenate([values, *reversed(details)])

    def inverse(self, coefficients: ArrayLike) -> Dense:
        """The signal with these coefficients. `inverse(np.eye(nodes, k))` is the k coarsest functions."""
        given = _with_rows(coefficients, self.levels[0].size)
        values = given[: self.levels[-1].size]
        for step in reversed(self.levels[1:]):
            values = step.scaling @ values + step.wavelets @ given[step.size : step.scaling.shape[0]]
        return values

    def _down_to(self, level: int) -> tuple[Level, ...]:
        if not (isinstance(level, Integral) and 0 <= level < len(self.levels)):
            raise InputError(f"level is {level!r}. Give a whole number from 0 to {len(self.levels) - 1}.")
        return self.levels[: int(level) + 1]


def _with_rows(given: ArrayLike, rows: int) -> Dense:
    values = np.asarray(given, dtype=np.float64)
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(
            f"The array has the shape {values.shape}. Give a vector or a matrix of {rows:,} rows."
        )
    return values


def wavelet_tree(operator: ArrayLike, precision: float = WaveletOptions.precision) -> Tree:
    """Build the tree of diffusion wavelets for any symmetric matrix T.

    Level j of the tree has the scaling functions Φⱼ. Below, f is a signal and c holds coefficients.

    | On the tree | Gives |
    |---|---|
    | `forward(f)`, `inverse(c)` | The orthonormal transform, and its inverse |
    | `diffuse(j, f)` | T^(2^j) f, computed through the compressed power |
    | `scaling_functions(j)`, `wavelet_functions(j)` | Dense arrays, vertex × function |
    | `restrict(j, f)`, `extend(j, c)` | Φⱼᵀ f and Φⱼ c |
    | `levels[j].size`, `.power` | The number of scaling functions, and the compressed power |
    | `levels[j].scaling`, `.wavelets` | Sparse matrices, written in the basis of the level before |
    | `levels[j].centers`, `.wavelet_centers` | The vertex that each function is centred on |

    Args:
        operator: The matrix T, dense or sparse. Its eigenvalues must lie in [-1, 1].
        precision: The largest error of a compressed power, in the spectral norm, from 1e-9 to 0.1.

    Examples:
        >>> import numpy as np
        >>> step = np.roll(np.eye(16), 1, axis=0)
        >>> tree = dpipe.wavelet_tree((2 * np.eye(16) + step + step.T) / 4)  # a lazy walk on a ring
        >>> signal = np.arange(16.0)
        >>> np.allclose(tree.inverse(tree.forward(signal)), signal)
        True
    """
    return build_tree(operator, precision)


def build_tree(
    operator: ArrayLike,
    precision: float,
    *,
    depth: int = DEPTH,
    block_size: int = BLOCK_SIZE,
    most_entries: int = MOST_ENTRIES,
) -> Tree:
    """The tree of a symmetric T with eigenvalues in [-1, 1], such as D^(-1/2) W D^(-1/2).

    It ends at level `depth`, or earlier when one function is left or the power has become the identity
    (one function for each component). If T has the eigenvalue 1, every higher power then equals the last.
    Raises FillInError when a power needs more than `most_entries` entries, of 12 bytes each.
    """
    precision = WaveletOptions(precision=precision).precision
    return Tree(tuple(_levels(_checked(operator), precision, depth, block_size, most_entries)), precision)


def _checked(operator: ArrayLike) -> sparse.csr_array:
    no_matrix = InputError("The operator must be a square matrix of finite numbers, with at least one row.")
    try:
        matrix = sparse.csr_array(operator, dtype=np.float64)
        rows, columns = matrix.shape
    except (TypeError, ValueError) as error:
        raise no_matrix from error
    if rows != columns or not rows or not np.isfinite(matrix.data).all():
        raise no_matrix
    if abs(matrix - matrix.T).max() > 1e-6:
        raise InputError("The operator is not symmetric. Give D^(-1/2) W D^(-1/2), not the walk D^(-1) W.")
    return sparse.csr_array((matrix + matrix.T) / 2)


def _levels(
    operator: sparse.csr_array, precision: float, depth: int, block_size: int, most_entries: int
) -> Iterator[Level]:
    nodes = operator.shape[0]
    places = places_of(operator, block_size)
    identity = sparse.eye_array(nodes, format="csr")
    level = Level(identity, sparse.csr_array((nodes, 0)), operator, np.arange(nodes), np.arange(0))
    yield level
    for remaining in range(depth, 0, -1):
        # Each squaring doubles an error in an eigenvalue near 1, so early levels need smaller errors.
        drift = precision / 2**remaining
        if level.size <= 1 or abs(level.size - level.power.trace()) <= drift:
            return
        blocks = blocks_of(places[level.centers], nodes, block_size)
        # Cutting block by block moves those eigenvalues by the square of the cut; one block moves none.
        cut = precision / 2 if len(blocks) == 1 else min(precision / 4, sqrt(drift))
        level = _next_level(level, blocks, cut, drift / 100, most_entries)
        if level.size and level.power.diagonal().max() > 2:
            raise InputError("The operator has an eigenvalue beyond 1. Normalise it: D^(-1/2) W D^(-1/2).")
        yield level


def _next_level(
    level: Level, blocks: list[Indices], cut: float, negligible: float, most_entries: int
) -> Level:
    scaling = []
    wavelets = []
    kept = []
    shed = []
    strips: list[Strip] = []
    for block in blocks:
        strip = strip_of(level.power, block)
        _check_fill(strip.columns.size + sum(done.columns.size for done in strips), most_entries * 3 // 2)
        least_shed = 1 if len(blocks) == 1 else max(1, int(LEAST_SHED_SHARE * len(block)))
        if rotation := rotation_of(strip.columns, cut, least_shed):
            scaling.append(sparse_of(rotation.scaling))
            wavelets.append(sparse_of(rotation.wavelets))
            kept.append(block[rotation.kept])
            shed.append(block[rotation.shed])
            strips.append(Strip(strip.reach, strip.columns @ rotation.scaling))
        else:
            scaling.append(sparse.eye_array(len(block), format="csr"))
            wavelets.append(sparse.csr_array((len(block), 0)))
            kept.append(block)
            shed.append(block[:0])
            strips.append(strip)
    rows = []
    for index in range(len(strips)):
        rows.append(product_rows(strips, index, negligible))
        _check_fill(sum(done.nnz for done in rows), most_entries)
    strips.clear()
    unblocked = np.argsort(np.concatenate(blocks))
    return Level(
        scaling=sparse.block_diag(scaling, format="csr")[unblocked],
        wavelets=sparse.block_diag(wavelets, format="csr")[unblocked],
        _power=sparse.vstack(rows, format="csr"),
        centers=level.centers[np.concatenate(kept)],
        wavelet_centers=level.centers[np.concatenate(shed)],
    )


def _check_fill(entries: int, most: int) -> None:
    if entries > most:
        raise FillInError(
            f"A power of the operator has over {most:,} non-zero entries, which is too many to hold. "
            "Build the tree on a coarser graph."
        )
