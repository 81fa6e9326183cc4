"""What each member of a team does for the spectrum: read its rows, solve, and write its chunks."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from dpipe.errors import FitError
from dpipe.settings import Settings
from dpipe.space.kernels import KERNELS
from dpipe.spectral.coordinates import Coordinates, aligned, count_whole, find_coordinates
from dpipe.spectral.kernels import Array
from dpipe.spectral.memory import CHUNK_ENTRIES, footprint
from dpipe.spectral.operator import Operator
from dpipe.spectral.scales import Survey, survey
from dpipe.spectral.share import Edges, Share
from dpipe.spectral.shelf import Shelf
from dpipe.spectral.solver import TOLERANCE, Guess, Solution, solve
from dpipe.spectral.team import gather, total
from dpipe.stages.succession import Succession
from dpipe.stages.teams import Member
from storage.arrays import create_array, create_group, write_array, write_chunk
from storage.layout import Eigenpairs, Graph, Maps, Nodes, Skipped
from storage.store import Store

# Of a worker's limit. Dask pauses a worker at 0.8.
USABLE_MEMORY = 0.72
# What a worker gains after it has been measured: compiled kernels, and freed memory that malloc keeps.
UNMEASURED_BYTES = 64 << 20
# Eigenvectors cannot be told apart when all the eigenvalues are as small as their residuals.
LEAST_EIGENVALUE = 10 * TOLERANCE


@dataclass(frozen=True)
class StoredGraph:
    store: Store
    nodes: Nodes
    graph: Graph

    @property
    def mean_degree(self) -> float:
        return self.graph.edges / self.nodes.count

    def edges(self, start: int, stop: int) -> Edges:
        starts, columns, distances = [np.zeros(1, np.int64)], [], []
        for shard, cuts in self._cuts(start, stop):
            starts.append(cuts[1:] - cuts[0] + starts[-1][-1])
            columns.append(self._chunk("neighbors", shard)[cuts[0] : cuts[-1]])
            distances.append(self._chunk("squared_distances", shard)[cuts[0] : cuts[-1]])
        return Edges(np.concatenate(starts), np.concatenate(columns), np.concatenate(distances))

    def count_edges(self, start: int, stop: int) -> int:
        return sum(int(cuts[-1] - cuts[0]) for _, cuts in self._cuts(start, stop))

    def multiplicity(self, start: int, stop: int) -> Array:
        return self.nodes.shards.rows(self.store, "multiplicity").between(start, stop)

    def radius(self, start: int, stop: int) -> Array:
        return self.graph.shards.rows(self.store, "radius").between(start, stop)

    def identity(self, start: int, stop: int) -> Array:
        return self.nodes.shards.rows(self.store, "first").between(start, stop)

    def _cuts(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Each shard that holds some of these rows, and their part of its `starts`."""
        for shard, (first, last) in enumerate(pairwise(self.graph.shards.offsets)):
            if max(start, first) < min(stop, last):
                yield shard, self._chunk("starts", shard)[max(start - first, 0) : stop - first + 1]

    def _chunk(self, name: str, shard: int) -> Array:
        return self.graph.shards.rows(self.store, name).chunk(shard)


@dataclass(frozen=True)
class Earlier:
    """The maps of a version to align with and, if `warm`, to start from."""

    nodes: Nodes
    maps: Maps
    warm: bool


@dataclass(frozen=True)
class Problem:
    source: StoredGraph
    settings: Settings
    worker_memory: int
    dense_nodes: int
    earlier: Earlier | None = None

    def guess(self, share: Share, epsilon: float) -> Guess | None:
        if self.earlier is None:
            return None
        pairs = min(self.earlier.maps.spectra, key=lambda each: abs(math.log(each.epsilon / epsilon)))
        psi = partial(Succession(self.source.store, self.earlier.nodes, self.source.nodes).psi, pairs)
        return Guess(pairs.eigenvalues, lambda tile: share.read(psi, share.tiles[tile]))

    def chunk_rows(self, members: int) -> int:
        """A size that gives each member the same number of whole chunks to write."""
        rows = -(-self.source.nodes.count // members)
        chunks = -(-rows * self.settings.components // CHUNK_ENTRIES)
        return -(-rows // chunks)

    def share(self, member: Member, kernel: str | None = None) -> Share:
        nodes, chunk_rows = self.source.nodes.count, self.chunk_rows(member.size)
        chunks = -(-nodes // chunk_rows)
        bounds = [min(nodes, chunks * rank // member.size * chunk_rows) for rank in range(member.size + 1)]
        return Share(member, self.source, bounds, KERNELS[kernel or self.settings.kernel])


def survey_epsilons(problem: Problem, member: Member) -> Survey:
    settings = problem.settings
    return survey(problem.share(member), settings.epsilons, problem.source.graph.reach, settings.components)


def find_eigenpairs(problem: Problem, epsilon: float, folder: str, member: Member) -> Eigenpairs | Skipped:
    settings, share = problem.settings, problem.share(member)
    shelf_memory, frugal = _divide_memory(problem, share)
    # The matrices are small, and idle BLAS threads spin on the cores that other members need.
    with threadpool_limits(1, "blas"), closing(Shelf(shelf_memory, member.scratch_folder)) as shelf:
        operator = Operator(share, shelf, epsilon, settings.alpha)
        sent_before, guess = member.bytes_sent, problem.guess(share, epsilon)
        # One pair more shows whether the last belongs to a cluster that goes on.
        solution = solve(
            operator,
            settings.components + 1,
            seed=settings.seed,
            budget=settings.max_products,
            dense_nodes=problem.dense_nodes,
            frugal=frugal,
            guess=guess if problem.earlier and problem.earlier.warm else None,
        )
        if not solution.converged:
            raise _out_of_products(epsilon, solution, settings)
        count = count_whole(solution.values, settings.components)
        values = solution.values[:count].clip(-1, 1)
        if np.abs(values).max() < LEAST_EIGENVALUE:
            return Skipped(epsilon, "it is too large: the walk forgets its start in one step")
        coordinates = find_coordinates(operator, solution, count)
        coordinates = coordinates if guess is None else aligned(coordinates, guess)
        traffic = np.array([member.bytes_sent - sent_before, shelf.scratch_size, shelf.scratch_read])
        sent, scratch_size, scratch_read = total(member, traffic).tolist()
        attributes = {
            "epsilon": epsilon,
            "workers": member.size,
            "products": operator.products,
            "bytes_sent": sent,
            "scratch_bytes": scratch_size,
            "scratch_bytes_read": scratch_read,
        }
        if member.rank == 0:
            _create_arrays(problem, folder, values, member.size, attributes)
        gather(member, np.zeros(1))  # wait for the arrays
        _write_rows(problem, folder, coordinates)
    return Eigenpairs(
        epsilon=epsilon,
        folder=folder,
        eigenvalues=tuple(values.tolist()),
        residual=float(solution.residuals[:count].max()),
        products=operator.products,
        components=operator.components,
        leading=coordinates.leading,
        dropped=min(len(solution.values), settings.components) - count,
    )


def _divide_memory(problem: Problem, share: Share) -> tuple[int, bool]:
    """The shelf's bytes of memory, and whether a product's second block has to go on the shelf as well."""
    edges = problem.source.count_edges(share.start, share.start + share.rows)
    need = footprint(share.rows, len(share.halo), edges, problem.settings.components)
    taken = psutil.Process().memory_info().rss + UNMEASURED_BYTES
    room = int(USABLE_MEMORY * problem.worker_memory) - taken - need.working
    if room < need.spare:
        return max(room, 0), True
    return min(room - need.spare, need.shelved), False


def _out_of_products(epsilon: float, solution: Solution, settings: Settings) -> FitError:
    return FitError(
        f"The eigenpairs for ε = {epsilon:g} were not settled within {settings.max_products:,} block "
        f"products. Their residuals run from {solution.residuals.min():.1e} to "
        f"{solution.residuals.max():.1e}, and must all reach {TOLERANCE:.0e}. "
        "Raise --max-products, or give larger --epsilons or fewer --components."
    )


def _create_arrays(
    problem: Problem, folder: str, values: Array, members: int, attributes: dict[str, float]
) -> None:
    store, nodes, rows = problem.source.store, problem.source.nodes.count, problem.chunk_rows(members)
    # A team that lost a member may have got this far.
    store.remove(folder)
    create_group(store, folder, attributes)
    write_array(store, f"{folder}/eigenvalues", values, ["coordinate"])
    shape = (nodes, len(values))
    create_array(store, f"{folder}/psi", shape, np.float32, ["node", "coordinate"], chunk_rows=rows)
    create_array(store, f"{folder}/component", (nodes,), np.int32, ["node"], chunk_rows=rows)
    if problem.settings.alpha:
        create_array(store, f"{folder}/mass", (nodes,), np.float32, ["node"], chunk_rows=rows)


def _write_rows(problem: Problem, folder: str, coordinates: Coordinates) -> None:
    operator = coordinates.operator
    share, rows = operator.share, problem.chunk_rows(operator.team.size)
    readers = {"psi": coordinates.psi, "component": operator.labels}
    if problem.settings.alpha:
        readers["mass"] = operator.masses
    for name, read in readers.items():
        tiles = (read(tile).copy() for tile in range(len(share.tiles)))
        for index, chunk in enumerate(_regroup(tiles, rows), share.start // rows):
            write_chunk(problem.source.store, f"{folder}/{name}", index, chunk)


def _regroup(tiles: Iterable[Array], rows: int) -> Iterator[Array]:
    """The same rows, `rows` at a time."""
    held: list[Array] = []
    for tile in tiles:
        held.append(tile)
        while sum(map(len, held)) >= rows:
            joined = np.concatenate(held)
            held = [joined[rows:].copy()]
            yield joined[:rows]
    if sum(map(len, held)):
        yield np.concatenate(held)
