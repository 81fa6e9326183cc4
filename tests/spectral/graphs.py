"""Graphs to test on, and the dense reading of the method that they are checked against."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dpipe.spectral.operator import Operator
from dpipe.spectral.share import Edges, Share
from dpipe.spectral.spill_buffer import SpillBuffer


class Alone:
    """A team of one."""

    rank, size = 0, 1

    def send(self, outgoing):
        pass

    def receive(self, senders):
        return {}


@dataclass(frozen=True)
class Sample:
    """A graph in memory, which the solver can read."""

    squared: sparse.csr_array
    copies: np.ndarray
    names: np.ndarray
    reach: float

    def __len__(self):
        return len(self.copies)

    @property
    def mean_degree(self):
        return self.squared.nnz / len(self)

    def edges(self, start, stop):
        rows = self.squared[start:stop]
        return Edges(
            rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data.astype(np.float32)
        )

    def multiplicity(self, start, stop):
        return self.copies[start:stop].astype(np.int32)

    def identity(self, start, stop):
        return self.names[start:stop].astype(np.int64)

    def with_copies(self, copies):
        return replace(self, copies=np.asarray(copies))

    def reordered(self, order):
        squared = self.squared[order][:, order].sorted_indices()
        return Sample(squared, self.copies[order], self.names[order], self.reach)

    def operator(self, epsilon, memory=1 << 28):
        return Operator(Share(Alone(), self, [0, len(self)]), SpillBuffer(memory), epsilon)

    def weights(self, epsilon):
        affinities = self.squared.astype(np.float64)
        affinities.data = np.exp(-affinities.data / epsilon**2)
        copies = sparse.diags_array(self.copies.astype(float))
        return sparse.csr_array(copies @ (affinities + sparse.eye_array(len(self))) @ copies)

    def degrees(self, epsilon):
        return self.weights(epsilon).sum(axis=1)

    def symmetric(self, epsilon):
        scale = sparse.diags_array(self.degrees(epsilon) ** -0.5)
        return scale @ self.weights(epsilon) @ scale

    def components(self, epsilon):
        links = self.weights(epsilon).tocoo()
        kept = links.data / np.minimum(self.copies[links.row], self.copies[links.col]) >= 1e-6
        return connected_components(sparse.coo_array((kept[kept], (links.row[kept], links.col[kept]))))

    def eigenvalues(self, epsilon):
        """The non-trivial ones, largest first."""
        return np.linalg.eigvalsh(self.symmetric(epsilon).toarray())[::-1][self.components(epsilon)[0] :]


def linked(squared, reach=1.0):
    squared = sparse.csr_array(squared, dtype=np.float32).sorted_indices()
    count = squared.shape[0]
    return Sample(squared, np.ones(count, int), np.arange(count), reach)


def path(count):
    return linked(sparse.diags_array([np.ones(count - 1)] * 2, offsets=[-1, 1]))


def ring(count):
    return linked(path(count).squared + sparse.diags_array([[1.0], [1.0]], offsets=[1 - count, count - 1]))


def clique(count):
    return linked(1 - np.eye(count))


def product(*factors):
    """The Cartesian product: a grid from paths, a torus from rings."""
    squared = factors[0].squared
    for factor in factors[1:]:
        squared = sparse.kronsum(squared, factor.squared, format="csr")
    squared.eliminate_zeros()
    return linked(squared)


def apart(*pieces):
    return linked(sparse.block_diag([piece.squared for piece in pieces]))


def spider(legs, length):
    """Paths joined at one end: most eigenvalues come legs − 1 times."""
    squared = apart(linked(sparse.csr_array((1, 1))), *[path(length)] * legs).squared.tolil()
    squared[0, 1::length] = 1
    squared[1::length, 0] = 1
    return linked(squared)


def nearest(points, neighbors=15):
    """The symmetric neighbour graph, by brute force."""
    points = np.asarray(points, np.float64)
    count, neighbors = len(points), min(neighbors, len(points) - 1)
    norms = np.square(points).sum(axis=1)
    found, distances = [], []
    for start in range(0, count, 500):
        squared = norms[start : start + 500, None] + norms - 2 * points[start : start + 500] @ points.T
        np.fill_diagonal(squared[:, start:], np.inf)
        found.append(squared.argpartition(neighbors - 1, axis=1)[:, :neighbors].copy())
        distances.append(np.take_along_axis(squared, found[-1], axis=1).clip(1e-12))
    distances = np.vstack(distances)
    rows = np.arange(count).repeat(neighbors)
    directed = sparse.csr_array((distances.ravel(), (rows, np.vstack(found).ravel())), shape=(count, count))
    return linked(directed.maximum(directed.T), float(np.quantile(distances.max(axis=1), 0.9) ** 0.5))


def cloud(count, dimensions=3, neighbors=15, seed=0):
    points = np.random.default_rng(seed).random((count, dimensions)) * np.linspace(1, 0.6, dimensions)
    return nearest(points[points[:, 0].argsort()], neighbors)


def blobs(count, size, neighbors=15):
    points = np.random.default_rng(0).random((count * size, 3))
    points[:, 0] += 100 * np.arange(count).repeat(size)
    return nearest(points, neighbors)


def table(file, rows):
    """A table's graph, from every column but the last: numbers scaled to [0, 1], words one-hot."""
    frame = pd.read_csv(file, low_memory=False).iloc[:, :-1].dropna(axis=1, how="all")
    frame = frame.sample(min(rows, len(frame)), random_state=0)
    numbers = frame.select_dtypes("number")
    parts = [((numbers - numbers.min()) / (numbers.max() - numbers.min())).fillna(0.5).to_numpy(float)]
    parts += [pd.get_dummies(frame[name]).to_numpy(float) / 2**0.5 for name in frame if name not in numbers]
    points, copies = np.unique(np.hstack(parts), axis=0, return_counts=True)
    return nearest(points).with_copies(copies)
