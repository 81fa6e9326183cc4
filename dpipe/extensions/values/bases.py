"""The basis functions whose weighted sums approximate the actions' values."""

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
        """At a new situation, each function is this factor times its mean over one step of the walk."""

    def at(self, store: Store, nodes: Ints) -> Floats:
        """Return the functions' values at these nodes, as node × function."""

    def first(self, size: int) -> "ValueBasis":
        """Return the basis of only the `size` smoothest functions."""


@dataclass(frozen=True)
class Eigenvectors:
    """A basis of the constant, an indicator for each `marked` component, and then the eigenvectors."""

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
