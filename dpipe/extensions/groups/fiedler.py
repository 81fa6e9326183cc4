"""The first non-trivial eigenvector of each piece's own T = D^(−1/2) W D^(−1/2), all pieces at once.

Lanczos gives T V = V H + β v eᵀ, with H tridiagonal and V kept orthogonal to the trivial vector √d. Only
the top pair of H is wanted, and V loses its orthogonality only once that has converged. So V is not kept:
one pass finds H, and a second makes V again and adds up the eigenvector.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import eigh_tridiagonal

from dpipe.extensions.groups.pieces import Piece
from dpipe.space.points import Floats, Ints, Mask
from dpipe.spectral.share import Share
from dpipe.spectral.team import agree, total

# This is relative to 1 − γ, because the gaps between eigenvalues shrink in proportion to that.
TOLERANCE = 1e-3
LEAST_RESIDUAL = 1e-8
MOST_STEPS = 5000


@dataclass(frozen=True)
class Eigenvector:
    values: Floats  # on the piece's rows
    eigenvalue: float
    residual: float  # ‖Tv − γv‖, as estimated by the recurrence
    converged: bool


@dataclass(frozen=True)
class _Step:
    running: list[int]
    vectors: list[Floats]
    diagonal: Floats
    beside: Floats


def first_eigenvectors(
    share: Share, pieces: list[Piece], within: Mask, start: Floats, most_steps: int = MOST_STEPS
) -> list[Eigenvector]:
    """Solve all the pieces together, from the random vector `start`.

    `within` marks one connected component of each piece, which must have two nodes or more.
    """
    lengths = np.full(len(pieces), most_steps)
    diagonal, beside = np.zeros((2, len(pieces), most_steps))

    def settled(running: list[int], length: int) -> Mask:
        pairs = (_top_pair(diagonal[piece, :length], beside[piece, :length]) for piece in running)
        return np.array([_is_converged(*pair[:2]) for pair in pairs])

    for index, step in enumerate(_recurrence(share, pieces, within, start, lengths)):
        diagonal[:, index] = step.diagonal
        beside[:, index] = step.beside
        if index % min(1 + index // 16, 16) == 0 or step.beside[step.running].min() <= LEAST_RESIDUAL:
            done = agree(share.team, partial(settled, step.running, index + 1))
            lengths[np.array(step.running)[done]] = index + 1
    pairs = [
        agree(share.team, partial(_top_pair, diagonal[piece, :length], beside[piece, :length]))
        for piece, length in enumerate(lengths)
    ]
    sums = [np.zeros(len(piece.rows)) for piece in pieces]
    for index, step in enumerate(_recurrence(share, pieces, within, start, lengths)):
        for piece in step.running:
            sums[piece] += pairs[piece][2 + index] * step.vectors[piece]
    return [
        Eigenvector(values, float(pair[0]), float(pair[1]), _is_converged(*pair[:2]))
        for values, pair in zip(sums, pairs, strict=True)
    ]


def _is_converged(eigenvalue: float, residual: float) -> bool:
    return bool(residual <= max(LEAST_RESIDUAL, TOLERANCE * (1 - eigenvalue)))


def _top_pair(diagonal: Floats, beside: Floats) -> Floats:
    """Return one array with the largest Ritz value, its residual and its vector's coefficients on V."""
    last = len(diagonal) - 1
    values, vectors = eigh_tridiagonal(diagonal, beside[:-1], select="i", select_range=(last, last))
    return np.concatenate([values, [abs(beside[-1] * vectors[-1, 0])], vectors[:, 0]])


def _recurrence(
    share: Share, pieces: list[Piece], within: Mask, start: Floats, lengths: Ints
) -> Iterator[_Step]:
    """Yield the Lanczos steps. Piece i takes `lengths[i]` steps, which the caller may lower meanwhile."""
    team = share.team
    spread = np.ones(share.extent)

    def dots(running: list[int], left: list[Floats], *rights: list[Floats]) -> Floats:
        sums = np.zeros((len(rights), len(pieces)))
        sums[:, running] = [[left[piece] @ right[piece] for piece in running] for right in rights]
        return total(team, sums)

    running = list(range(len(pieces)))
    scales = [piece.times(spread) ** -0.5 for piece in pieces]
    trivial = [within[piece.rows] / scale for piece, scale in zip(pieces, scales, strict=True)]
    vectors = [within[piece.rows] * start[piece.rows] for piece in pieces]
    volumes, overlaps = dots(running, trivial, trivial, vectors)
    for piece in running:
        vectors[piece] -= overlaps[piece] / volumes[piece] * trivial[piece]
    beside = np.sqrt(dots(running, vectors, vectors)[0])
    earlier = [np.zeros_like(vector) for vector in vectors]
    for index in range(int(lengths.max(initial=0))):
        if not (running := np.flatnonzero(lengths > index).tolist()):
            return
        for piece in running:
            vectors[piece] /= beside[piece]
            spread[pieces[piece].rows] = vectors[piece] * scales[piece]
        share.fill_halo(spread)
        following = earlier
        for piece in running:
            following[piece] *= -beside[piece]
            following[piece] += pieces[piece].times(spread) * scales[piece]
        [diagonal] = dots(running, following, vectors)
        for piece in running:
            following[piece] -= diagonal[piece] * vectors[piece]
        # √d is projected out last, or the rounding error along it would grow with every step.
        squares, overlaps = dots(running, following, following, trivial)
        for piece in running:
            following[piece] -= overlaps[piece] / volumes[piece] * trivial[piece]
        beside = np.sqrt((squares - overlaps**2 / volumes).clip(min=0))
        yield _Step(running, vectors, diagonal, beside)
        earlier = vectors
        vectors = following
