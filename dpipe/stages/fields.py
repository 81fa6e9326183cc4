"""Fields on a team of workers: read at held-out situations, or written out to be served."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from dpipe.cluster.memory import free_memory, team_size
from dpipe.cluster.run import Run
from dpipe.cluster.teams import TeamMember, run_in_teams
from dpipe.lanes import WIDTH
from dpipe.rounds.new_edges import NewEdges, mean_over
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import Round
from dpipe.rounds.votes import Values
from dpipe.selection.split import visible_folds
from dpipe.settings import MapSettings
from dpipe.space.points import Floats, Ints
from dpipe.spectral.fields import FieldLabels, Pieces, adapted, regressed, walked
from dpipe.spectral.memory import footprint
from dpipe.spectral.share import Share
from dpipe.spectral.spill_buffer import SpillBuffer
from dpipe.spectral.team import gather, total
from dpipe.spectral.walk import Walk
from dpipe.stages.stored_graph import GraphProblem, StoredGraph
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.arrays import create_array, write_chunk
from dpipe_storage.mapped import Rows
from dpipe_storage.tables import Tally

# A small graph's labels are read once for all their values.
KEPT_TILES = 4


def read_fields(
    run: Run, fit: Fit, rounds: Sequence[Round], edge_batches: Mapping[int, NewEdges]
) -> dict[Round, dict[int, Floats]]:
    """Each round's field at each fold's questions, with that fold's actions hidden."""
    families: dict[Round, list[Round]] = {}
    for round in sorted(
        {round.untrusting for round in rounds}, key=lambda r: (r.kind, r.bandwidth, r.steps, r.eigenvectors)
    ):
        families.setdefault(replace(round, steps=0, eigenvectors=0), []).append(round)
    jobs = [partial(_read, _Job.of(run, fit, family), edge_batches) for family in families.values()]
    teams = run_in_teams(
        run,
        "spreading actions",
        jobs,
        team_size(run, fit.nodes, fit.graph, fit.settings.components, max(1, len(jobs))),
    )
    return {round: field for by_rank in teams for round, field in by_rank[0].items()}


def write_field(run: Run, fit: Fit, round: Round, folder: str) -> tuple[str, ...]:
    job = partial(_write, _Job.of(run, fit, [round]), folder)
    size = team_size(run, fit.nodes, fit.graph, fit.settings.components, 1)
    return run_in_teams(run, "spreading all actions", [job], size)[0][0]


@dataclass(frozen=True)
class _Job:
    """Rounds that differ only in their steps or eigenvectors, which rise."""

    problem: GraphProblem
    fit: Fit
    rounds: Sequence[Round]

    @classmethod
    def of(cls, run: Run, fit: Fit, rounds: Sequence[Round]) -> "_Job":
        return cls(
            GraphProblem(
                StoredGraph(run.store, fit.nodes, fit.graph),
                fit.settings.only(MapSettings),
                run.plan.worker_memory,
                0,
            ),
            fit,
            rounds,
        )

    @contextmanager
    def walk(self, member: TeamMember) -> Iterator[Walk]:
        share = self.problem.share(member, "local")
        edges = self.problem.source.count_edges(share.start, share.start + share.rows)
        need = footprint(share.rows, len(share.halo), edges, 1)
        memory = max(0, min(free_memory(self.problem.worker_memory) - need.working, need.spilled))
        with (
            threadpool_limits(1, "blas"),
            closing(SpillBuffer(memory, member.scratch_folder)) as spill_buffer,
        ):
            yield Walk(share, spill_buffer, self.rounds[0].bandwidth)

    def pieces(self, walk: Walk, visible: int) -> Pieces:
        store = self.problem.source.store
        share = walk.share
        first = self.rounds[0]
        situations = Situations(store, self.fit.schema, self.fit.nodes)
        counts = lru_cache(KEPT_TILES)(partial(action_counts, situations, visible))
        labels = FieldLabels(situations.prior.votes(visible), partial(share.read, counts))
        if first.kind == "regression":
            pairs = self.fit.maps.spectrum(first.epsilon)
            psi, component = (
                partial(share.read, Rows.of_array(store, f"{pairs.folder}/{name}").between)
                for name in ("psi", "component")
            )
            return regressed(
                share, labels, psi, component, pairs.components, [round.eigenvectors for round in self.rounds]
            )
        steps = [round.steps for round in self.rounds]
        if first.kind == "adapted":
            return adapted(walk, labels, steps)
        if first.kind == "even":
            factors = situations.prior.evening_factors(visible).astype(np.float32)
            labels = replace(labels, counts=lambda tile: share.read(counts, tile) * factors)
        if first.kind in ("walk", "even", "poisson"):
            return walked(walk, labels, steps, poisson=first.kind == "poisson")
        raise NotImplementedError(
            f"The {first.kind} round needs its own way to spread actions, or a builder."
        )


def action_counts(situations: Situations, visible: int, start: int, stop: int) -> Floats:
    """Node × value: the summed outcomes in the visible folds."""
    values = Values.of(situations.schema)
    nodes = np.arange(start, stop)
    lengths, tallies = situations.lists("tally_starts", "tallies").take(nodes)
    weights = situations.lists("tally_starts", "tally_weights").take(nodes)[1]
    actions = tallies[:, Tally.ACTION :]
    amounts = (weights * (visible >> tallies[:, Tally.FOLD] & 1))[:, None] * (actions >= 0)
    places = (nodes - start).repeat(lengths)[:, None] * values.count + values.offsets + actions.clip(min=0)
    counts = np.bincount(places.ravel(), amounts.ravel(), len(nodes) * values.count)
    return np.asarray(counts, np.float32).reshape(len(nodes), -1)


def _read(
    job: _Job, edge_batches: Mapping[int, NewEdges], member: TeamMember
) -> dict[Round, dict[int, Floats]]:
    fields: dict[Round, dict[int, Floats]] = {round: {} for round in job.rounds}
    with job.walk(member) as walk:
        for fold, new_edges in edge_batches.items():
            rows, step = _own(walk.share, new_edges, job.rounds[0].bandwidth)
            means = np.zeros((len(job.rounds), len(rows), Values.of(job.fit.schema).count), np.float32)
            for setting, start, field in job.pieces(walk, int(visible_folds(np.array(fold)))):
                if len(field):
                    means[setting, :, start : start + WIDTH] = mean_over(step, field[rows.ravel()])
            for round, summed in zip(job.rounds, total(member, means), strict=True):
                fields[round][fold] = summed
    return {} if member.rank else fields


def _own(share: Share, new_edges: NewEdges, bandwidth: float) -> tuple[Ints, Floats]:
    """The edges' nodes as this member's rows, and the chance of each step: 0 to others' nodes."""
    rows = new_edges.nodes - share.start
    own = (rows >= 0) & (rows < share.rows)
    return rows * own, new_edges.walk_step(bandwidth) * own


def _write(job: _Job, folder: str, member: TeamMember) -> tuple[str, ...]:
    store = job.problem.source.store
    nodes = job.fit.nodes.count
    rows = job.problem.chunk_rows(member.size)
    keys = []
    with job.walk(member) as walk:
        for _, start, field in job.pieces(walk, ALL_FOLDS):
            keys.append(f"{folder}/field={start}")
            if member.rank == 0:
                # A team that lost a member may have got this far.
                store.remove(keys[-1])
                create_array(
                    store, keys[-1], (nodes, field.shape[1]), np.float32, ["node", "value"], chunk_rows=rows
                )
            gather(member, np.zeros(1))  # wait for the array
            for first in range(0, len(field), rows):
                write_chunk(store, keys[-1], (walk.share.start + first) // rows, field[first : first + rows])
    return tuple(keys)
