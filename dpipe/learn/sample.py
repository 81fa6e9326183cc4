"""The experiences that a distance is learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from dpipe.selection.split import REPORT_FOLD
from dpipe.space.points import Floats, Ints, Mask, Points

MOST_ROWS = 20_000
# If so many labelled rows vote with little error, they draw finer boundaries than a guide that saw a tenth of
# them. Such a guide only advises: it gets no full forests, and is not run on every row for its own distance.
OUTNUMBERING_ROWS = 10 * MOST_ROWS
# Each part has models of its own, so many parts share a budget.
MOST_PART_ROWS = 60_000
LEAST_ROWS = 3000
MOST_BYTES = 32 << 20
# A stored experience is placed by a guide that never saw its third of the folds.
THIRDS = 3
LEARNING_SALT = 3


@dataclass(frozen=True)
class Sample:
    """Experiences, in the order of their random draws: the first few are a sample too."""

    points: Points  # plain
    experiences: Ints
    draws: Floats
    units: Ints
    folds: Ints
    actions: Ints
    weights: Floats

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Sample":
        return Sample(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def join(pieces: Sequence["Sample"]) -> "Sample":
        columns = (
            np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(Sample)[1:]
        )
        joined = Sample(Points.join([piece.points for piece in pieces]), *columns)
        return joined[joined.draws.argsort()]

    @property
    def unreported(self) -> "Sample":
        return self[self.folds != REPORT_FOLD]

    def split(self, third: int) -> tuple["Sample", "Sample"]:
        """The rows to learn from, and those of this third to check on. Neither has the reported fold."""
        rows = self.unreported
        return rows[rows.folds % THIRDS != third], rows[rows.folds % THIRDS == third]


def sample_size(features: int, parts: int) -> int:
    return min(MOST_ROWS, max(LEAST_ROWS, MOST_PART_ROWS // parts), MOST_BYTES // (4 * features))


def commonest(codes: Ints, count: int) -> Ints:
    """Ties go to the one that is met first, so that the numbering of the codes plays no part."""
    found, firsts, counts = np.unique(codes[codes >= 0], return_index=True, return_counts=True)
    return found[np.lexsort((firsts, -counts))[:count]]
