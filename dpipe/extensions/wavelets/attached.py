"""A version's wavelets, for Python."""

import os
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dpipe.errors import InputError
from dpipe.extensions.wavelets.rotation import Dense
from dpipe.extensions.wavelets.stored import KIND, StoredTree, describe_tree, read_tree
from dpipe.extensions.wavelets.tree import Tree
from dpipe.space.points import Ints
from dpipe.version.record import read_attachment
from dpipe_storage.arrays import read_array
from dpipe_storage.store import Store


class Wavelets:
    """A version's basis of diffusion wavelets. `dpipe.wavelets` and `dpipe.open_wavelets` make one.

    A signal has a row for each fitted experience, in the order added.

    Attributes:
        info: The object that `dpipe wavelets --json` prints, without `timings`.

    Examples:
        >>> import pandas as pd
        >>> wavelets = dpipe.open_wavelets("store")
        >>> coefficients = wavelets.forward(pd.read_csv("past.csv")["DistanceKm"])
        >>> coefficients[20:] = 0  # keep only the coarse structure
        >>> wavelets.inverse(coefficients).shape
        (300,)
    """

    def __init__(self, store: str | os.PathLike[str], version: int | None = None) -> None:
        self._store = Store.open(store)
        number, fitted, self._stored = read_attachment(self._store, version, KIND, StoredTree)
        self._nodes = fitted.nodes
        self.info = describe_tree(number, self._stored)

    @cached_property
    def tree(self) -> Tree:
        """The tree of T = D^(-1/2) W D^(-1/2) on the vertices, as `dpipe.wavelet_tree` describes it."""
        return read_tree(self._store, self._stored)

    @cached_property
    def vertices(self) -> Ints:
        """Each experience's vertex, which is its distinct situation or, in a coarsened graph, its cell."""
        return self._stored.vertices.of_nodes(self._store).take(self._nodes.of_standing(self._store))

    def forward(self, signal: ArrayLike) -> Dense:
        """Return a signal's coefficients, from coarse to fine.

        The signal is averaged at each vertex and multiplied by √degree before it is transformed.

        Args:
            signal: A number for each experience. A matrix is transformed column by column.
        """
        rows = len(self.vertices)
        weights = (self._roots / np.bincount(self.vertices))[self.vertices]
        means = sparse.csr_array((weights, (self.vertices, np.arange(rows))))
        return self.tree.forward(means @ _numbers(signal, rows, "experience"))

    def inverse(self, coefficients: ArrayLike) -> Dense:
        """Return the signal that has these coefficients. All the experiences at one vertex get one value.

        Args:
            coefficients: A number for each vertex, or a matrix of such columns, as `forward` gives them.
        """
        values = self.tree.inverse(_numbers(coefficients, len(self._roots), "vertex"))
        return np.asarray((values.T / self._roots).T[self.vertices])

    @cached_property
    def _roots(self) -> Dense:
        return np.asarray(np.sqrt(read_array(self._store, f"{self._stored.folder}/degrees")))


def open_wavelets(store: str | os.PathLike[str], version: int | None = None) -> Wavelets:
    """Open the wavelets that `dpipe.wavelets` stored. This starts no workers.

    Args:
        store: The store's folder or URL.
        version: A version's number. The default is the served version.

    Examples:
        >>> len(dpipe.open_wavelets("store").vertices)
        300
    """
    return Wavelets(store, version)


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
