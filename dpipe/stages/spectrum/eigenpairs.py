"""What each member of a team does for the spectrum: read its rows, solve, and write its chunks."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
from threadpoolctl import threadpool_limits

from dpipe.cluster.memory import USABLE_MEMORY, free_memory
from dpipe.cluster.teams import TeamMember
from dpipe.errors import FitError
from dpipe.settings import MapSettings
from dpipe.spectral.coordinates import Coordinates, aligned, count_whole, find_coordinates
from dpipe.spectral.kernels import Array
from dpipe.spectral.memory import footprint
from dpipe.spectral.operator import Operator
from dpipe.spectral.scales import Survey, survey
from dpipe.spectral.share import Share
from dpipe.spectral.solver import TOLERANCE, Solution, solve
from dpipe.spectral.spill_buffer import SpillBuffer
from dpipe.spectral.team import gather, total
from dpipe.stages.stored_graph import GraphProblem
from dpipe_storage.arrays import create_array, create_group, write_array, write_chunk
from dpipe_storage.layout import Eigenpairs, Skipped

# Eigenvectors cannot be told apart when all the eigenvalues are as small as their residuals.
LEAST_EIGENVALUE = 10 * TOLERANCE


def survey_epsilons(problem: GraphProblem, member: TeamMember) -> Survey:
    settings = problem.settings
    return survey(problem.share(member), settings.epsilons, problem.source.graph.reach, settings.components)


def find_eigenpairs(
    problem: GraphProblem, epsilon: float, folder: str, member: TeamMember
) -> Eigenpairs | Skipped:
    settings = problem.settings
    share = problem.share(member)
    spill_buffer, frugal = _divide_memory(problem, share, member.scratch_folder)
    # The matrices are small, and idle BLAS threads spin on the cores that other members need.
    with (
        threadpool_limits(1, "blas"),
        closing(spill_buffer),
    ):
        operator = Operator(share, spill_buffer, epsilon, settings.alpha)
        sent_before = member.bytes_sent
        guess = problem.guess(share, epsilon)
        # One extra pair shows whether the last wanted eigenvalue is repeated beyond the cut-off.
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
        traffic = np.array(
            [member.bytes_sent - sent_before, spill_buffer.scratch_size, spill_buffer.scratch_read]
        )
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


def _divide_memory(problem: GraphProblem, share: Share, folder: str | None) -> tuple[SpillBuffer, bool]:
    """Return a spill buffer with the memory that is left, and whether products lack a second block."""
    edges = problem.source.count_edges(share.start, share.start + share.rows)
    need = footprint(share.rows, len(share.halo), edges, problem.settings.components)
    room = free_memory(problem.worker_memory) - need.working
    if room < 0 and need.mappable:
        return SpillBuffer(0, folder, int(USABLE_MEMORY * problem.worker_memory)), True
    # The operator is read for every product, so it has the first claim.
    if room < need.spare + need.operator:
        return SpillBuffer(max(room, 0), folder), True
    return SpillBuffer(min(room - need.spare, need.spilled), folder), False


def _out_of_products(epsilon: float, solution: Solution, settings: MapSettings) -> FitError:
    return FitError(
        f"The eigenpairs for ε = {epsilon:g} did not converge within {settings.max_products:,} block "
        f"products. Their residuals run from {solution.residuals.min():.1e} to "
        f"{solution.residuals.max():.1e}, and must all reach {TOLERANCE:.0e}. "
        "Raise --max-products, or give larger --epsilons or fewer --components."
    )


def _create_arrays(
    problem: GraphProblem, folder: str, values: Array, members: int, attributes: dict[str, float]
) -> None:
    store = problem.source.store
    nodes = problem.source.nodes.count
    rows = problem.chunk_rows(members)
    # A team that lost a member may have got this far.
    store.remove(folder)
    create_group(store, folder, attributes)
    write_array(store, f"{folder}/eigenvalues", values, ["coordinate"])
    shape = (nodes, len(values))
    create_array(store, f"{folder}/psi", shape, np.float32, ["node", "coordinate"], chunk_rows=rows)
    create_array(store, f"{folder}/component", (nodes,), np.int32, ["node"], chunk_rows=rows)
    if problem.settings.alpha:
        create_array(store, f"{folder}/mass", (nodes,), np.float32, ["node"], chunk_rows=rows)


def _write_rows(problem: GraphProblem, folder: str, coordinates: Coordinates) -> None:
    operator = coordinates.operator
    share = operator.share
    rows = problem.chunk_rows(operator.team.size)
    readers = {"psi": coordinates.psi, "component": operator.labels}
    if problem.settings.alpha:
        readers["mass"] = operator.masses
    for name, read in readers.items():
        tiles = (read(tile).copy() for tile in range(len(share.tiles)))
        for index, chunk in enumerate(_regroup(tiles, rows), share.start // rows):
            write_chunk(problem.source.store, f"{folder}/{name}", index, chunk)


def _regroup(tiles: Iterable[Array], rows: int) -> Iterator[Array]:
    """Yield the tiles' rows again, in groups of `rows`."""
    held: list[Array] = []
    for tile in tiles:
        held.append(tile)
        while sum(map(len, held)) >= rows:
            joined = np.concatenate(held)
            held = [joined[rows:].copy()]
            yield joined[:rows]
    if sum(map(len, held)):
        yield np.concatenate(held)
