"""Diffusion wavelets of a fitted store, from Python."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dpipe.errors import InputError
from dpipe.multiscale.wavelets.rotation import Dense
from dpipe.multiscale.wavelets.tree import Tree
from dpipe.query.version import Version, read_version
from dpipe.settings import ClusterOptions
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.cluster import start_cluster
from dpipe.stages.multiscale.wavelets import PRECISION, attach_wavelets, describe_tree, request_of
from dpipe.stages.multiscale.wavelets_stored import KIND, StoredTree, read_tree
from dpipe.stages.run import Progress
from storage.arrays import read_array
from storage.attachments import attached
from storage.log import read_state
from storage.store import Store, StoreError

if TYPE_CHECKING:
    from distributed import Client


class Wavelets:
    """A version's tree, read on first use. A signal has a row for each experience, as a map does."""

    def __init__(self, store: Store, number: int, version: Version, stored: StoredTree) -> None:
        self._store, self._nodes, self._stored = store, version.nodes, stored
        self.info: dict[str, Any] = describe_tree(number, stored)

    @cached_property
    def tree(self) -> Tree:
        """Of T = D^(-1/2) W D^(-1/2) on the vertices."""
        return read_tree(self._store, self._stored)

    @cached_property
    def vertices(self) -> Ints:
        """Each experience's vertex: its situation or, in a coarsened graph, its cell."""
        numbered = self._nodes.of_experiences(self._store)
        nodes = numbered.between(0, len(numbered))
        return self._stored.vertices.of_nodes(self._store).take(nodes[nodes != NO_NODE])

    def forward(self, signal: ArrayLike) -> Dense:
        """The coefficients of √degree times the signal's mean at each vertex, from coarse to fine."""
        rows = len(self.vertices)
        weights = (self._roots / np.bincount(self.vertices))[self.vertices]
        means = sparse.csr_array((weights, (self.vertices, np.arange(rows))))
        return self.tree.forward(means @ _numbers(signal, rows, "experience"))

    def inverse(self, coefficients: ArrayLike) -> Dense:
        """The signal with these coefficients. Experiences at one vertex get one value."""
        values = self.tree.inverse(_numbers(coefficients, len(self._roots), "vertex"))
        return np.asarray((values.T / self._roots).T[self.vertices])

    @cached_property
    def _roots(self) -> Dense:
        return np.asarray(np.sqrt(read_array(self._store, f"{self._stored.folder}/degrees")))


def build_wavelets(
    store: str | os.PathLike[str],
    *,
    precision: float = PRECISION,
    epsilon: float | None = None,
    cells: int | None = None,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> Wavelets:
    """Build the served version's tree and attach it. The options are those of `dpipe wavelets`."""
    request = request_of(os.fspath(store), precision, epsilon, cells)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        stored = attach_wavelets(request, cluster, Progress())
    return Wavelets(request.store, request.number, request.version, stored)


def open_wavelets(store: str | os.PathLike[str], version: int | None = None) -> Wavelets:
    """The tree that is attached to the served version, or to the one named."""
    opened = Store.open(store)
    state = read_state(opened)
    number, fitted = read_version(opened, state, version)
    if (stored := attached(opened, state, number, KIND, StoredTree)) is None:
        raise StoreError(
            f"Version {number} of {opened.root} has no wavelets. `dpipe wavelets` builds the served one's."
        )
    return Wavelets(opened, number, fitted, stored)


def _numbers(given: ArrayLike, rows: int, noun: str) -> Dense:
    mend = f"Give a finite number, or a row of them, for each {noun}: {rows:,} in all."
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"These values are not numbers. {mend}") from error
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(f"These values have the shape {values.shape}. {mend}")
    if not np.isfinite(values).all():
        raise InputError(f"Some of these values are missing or infinite. {mend}")
    return values
