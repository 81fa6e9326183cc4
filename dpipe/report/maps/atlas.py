"""A sample of experiences with their places in one ε's maps, and their colours."""

from dataclasses import asdict, dataclass

import numpy as np

from dpipe.report import limits
from dpipe.report.maps.cells import ShownCells
from dpipe.report.maps.census import Drawn
from dpipe.report.maps.colouring import Colouring, colour_alike, colour_by_column, colour_by_part
from dpipe.report.maps.script import as_script
from dpipe.rounds.votes import Values
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Schema
from dpipe.version.coordinates import level_scale
from dpipe.version.islands import find_islands
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Atlas:
    pairs: Eigenpairs
    drawn: Drawn
    psi: Floats
    codes: Ints  # row × part, for the first parts: the number of its value, or of an amount's range
    colourings: list[Colouring]  # by those parts, and then by other columns
    isolating: Mask  # component × coordinate: whether it only singles out a few rows

    def scale(self, component: int, level: int) -> Floats:
        return level_scale(np.array(self.pairs.eigenvalues), self.pairs.leading[component], level)

    def variety(self, component: int) -> int:
        """How many of a component's rows are outside its commonest colour."""
        counts = np.bincount(self.colourings[0].symbols[self.drawn.components == component])
        return int(counts.sum() - counts.max())

    def coordinates_of(self, component: int) -> Ints:
        """An eigenvector of another component is 0 on this one. Those that show its shape come first."""
        own = np.flatnonzero(self.psi[self.drawn.components == component].any(axis=0))
        order: Ints = self.isolating[component, own].argsort(kind="stable")
        return own[order]


def make_atlas(store: Store, schema: Schema, pairs: Eigenpairs, drawn: Drawn, cells: ShownCells) -> Atlas:
    psi = Rows.of_array(store, f"{pairs.folder}/psi").take(drawn.nodes)
    codes = Values.of(schema).of_actions(drawn.actions)[:, : limits.PARTS]
    colourings = [colour_by_part(part, own) for part, own in zip(schema.parts, codes.T, strict=False)]
    room = limits.LEGEND_BYTES
    for column, own in cells.by_column.items():
        if colouring := colour_by_column(schema, column, own, cells.notations_of(column)):
            room -= len(as_script(list(map(asdict, colouring.legend))))
            if room < 0:
                break
            colourings.append(colouring)
    isolating = find_islands(store, pairs).isolating
    return Atlas(pairs, drawn, psi, codes, colourings or [colour_alike(len(psi))], isolating)
