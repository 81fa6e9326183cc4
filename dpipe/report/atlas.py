"""A sample of experiences with their places in one ε's maps, and the colour of each one's action."""

from dataclasses import dataclass

import numpy as np

from dpipe.report import limits
from dpipe.report.census import Drawn
from dpipe.report.palette import Symbol, legend_of, symbol_of
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Part, Schema
from dpipe.version.coordinates import level_scale
from dpipe.version.islands import find_islands
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Colouring:
    name: str  # of the part
    legend: list[Symbol]
    symbols: Ints  # for each drawn experience, its place in the legend
    undrawn: list[str]  # the values that no drawn experience has


@dataclass(frozen=True)
class Atlas:
    pairs: Eigenpairs
    drawn: Drawn
    psi: Floats
    colourings: list[Colouring]  # for the first parts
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


def make_atlas(store: Store, schema: Schema, pairs: Eigenpairs, drawn: Drawn) -> Atlas:
    psi = Rows.of_array(store, f"{pairs.folder}/psi").take(drawn.nodes)
    colourings = [_colour(part, drawn.actions[:, i]) for i, part in enumerate(schema.parts[: limits.PARTS])]
    return Atlas(pairs, drawn, psi, colourings, find_islands(store, pairs).isolating)


def _colour(part: Part, codes: Ints) -> Colouring:
    legend = legend_of(part, codes.tolist())
    places = {symbol: place for place, symbol in enumerate(legend)}
    symbols = np.array([places[symbol_of(part, code)] for code in codes.tolist()])
    undrawn = [part.values[code] for code in np.setdiff1d(np.arange(len(part.values)), codes).tolist()]
    return Colouring(limits.clipped(part.name), legend, symbols, undrawn)
