"""The functions in which values are written, read for any of a version's nodes."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np

from dpipe.cluster.run import Run
from dpipe.space.points import Floats, Ints
from dpipe_storage.layout import Eigenpairs, Nodes
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

# Nyström's extension divides by the eigenvalue, which below this would mostly magnify noise.
LEAST_DIVISOR = 0.25
MOST_INDICATORS = 16


class ValueBasis(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def gains(self) -> Floats:
        """At a new situation, a function is its mean after a step of the walk, times this."""

    def at(self, store: Store, nodes: Ints) -> Floats:
        """Node × function."""

    def first(self, size: int) -> "ValueBasis":
        """Its smoothest functions."""


@dataclass(frozen=True)
class Eigenvectors:
    """The trivial ones first: the constant, and an indicator for each of the `marked` components."""

    spectrum: Eigenpairs
    marked: tuple[int, ...]
    size: int

    @property
    def gains(self) -> Floats:
        eigenvalues = np.array([1.0] * (1 + len(self.marked)) + [*self.spectrum.eigenvalues])[: self.size]
        return 1 / np.where(eigenvalues < LEAST_DIVISOR, 1, eigenvalues)

    def at(self, store: Store, nodes: Ints) -> Floats:
        psi, labels = (
            Rows.of_array(store, f"{self.spectrum.folder}/{name}").take(nodes)
            for name in ("psi", "component")
        )
        functions = [np.ones((len(nodes), 1)), labels[:, None] == np.array(self.marked), psi[:, : self.size]]
        return np.hstack(functions)[:, : self.size]

    def first(self, size: int) -> "Eigenvectors":
        return replace(self, size=size)


def count_eigenvectors(spectrum: Eigenpairs) -> int:
    return min(spectrum.components, MOST_INDICATORS) + len(spectrum.eigenvalues)


def eigenvectors(run: Run, nodes: Nodes, spectrum: Eigenpairs, size: int) -> Eigenvectors:
    sizes = Counter[int]()
    if spectrum.components > 1:
        count = partial(_count_components, run.store, spectrum)
        sizes = sum(run.each("sizing components", count, pairwise(nodes.shards.offsets)), sizes)
    largest = sorted(sizes, key=lambda label: (-sizes[label], label))
    return Eigenvectors(spectrum, tuple(largest[: min(len(largest), MOST_INDICATORS) - 1]), size)


def _count_components(store: Store, spectrum: Eigenpairs, span: tuple[int, int]) -> Counter[int]:
    return Counter(Rows.of_array(store, f"{spectrum.folder}/component").between(*span).tolist())
