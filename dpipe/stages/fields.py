"""Fields on a team of workers: read at held-out situations, or written out to be served."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from dpipe.cluster.memory import free_memory, team_size
from dpipe.cluster.run import Run
from dpipe.cluster.teams import TeamMember, run_in_teams
from dpipe.lanes import WIDTH
from dpipe.rounds.new_edges import NewEdges
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import Round
from dpipe.rounds.votes import Values
from dpipe.selection.split import visible_folds
from dpipe.settings import MapSettings
from dpipe.space.points import Floats
from dpipe.spectral.fields import FieldLabels, Pieces, adapted, after_step, regressed, walked, walked_by_folds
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
LINEAR_KINDS = ("walk", "even", "poisson")


def read_fields(
    run: Run, fit: Fit, rounds: Sequence[Round], edge_batches: Mapping[int, NewEdges]
) -> dict[Round, dict[int, Floats]]:
    """Each round's field at each fold's questions, with that fold's actions hidden."""
    families: dict[Round, list[Round]] = {}
    for round in dict.fromkeys(round.untrusting for round in rounds):
        # Evening scales each value's column, so it needs no walk of its own.
        kind = "walk" if round.kind == "even" else round.kind
        families.setdefault(replace(round, kind=kind, steps=0, eigenvectors=0), []).append(round)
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
    """Rounds that differ only in their steps, their eigenvectors or their evening."""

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

    @cached_property
    def situations(self) -> Situations:
        return Situations(self.problem.source.store, self.fit.schema, self.fit.nodes)

    @property
    def sizes(self) -> list[int]:
        return sorted({_size(round) for round in self.rounds})

    def factors(self, round: Round, visible: int) -> Floats:
        """What each value's column of the pieces is multiplied by."""
        prior = self.situations.prior
        factors = prior.evening_factors(visible) if round.kind == "even" else np.ones(prior.values.count)
        return factors.astype(np.float32)

    def means(self, walk: Walk, first_steps: Mapping[int, csr_array]) -> dict[int, Floats]:
        """Size × question × value, for each mask of visible folds: this member's part of the field there."""
        prior = self.situations.prior
        if (kind := self.rounds[0].kind) in LINEAR_KINDS:
            counts = self._counts(walk.share)
            return walked_by_folds(walk, prior, counts, first_steps, self.sizes, poisson=kind == "poisson")
        means = {}
        for visible, step in first_steps.items():
            means[visible] = np.zeros((len(self.sizes), step.shape[0], prior.values.count), np.float32)
            for setting, start, field in self.pieces(walk, visible):
                means[visible][setting, :, start : start + WIDTH] = after_step(step, field)
        return means

    def _counts(self, share: Share) -> Callable[[int, slice], Floats]:
        counts = lru_cache(KEPT_TILES)(partial(action_counts, self.situations))
        return lambda visible, tile: share.read(partial(counts, visible), tile)

    def pieces(self, walk: Walk, visible: int) -> Pieces:
        """The field at each of the `sizes`."""
        store = self.problem.source.store
        share = walk.share
        first = self.rounds[0]
        labels = FieldLabels(self.situations.prior.votes(visible), partial(self._counts(share), visible))
        if first.kind == "regression":
            pairs = self.fit.maps.spectrum(first.epsilon)
            psi, component = (
                partial(share.read, Rows.of_array(store, f"{pairs.folder}/{name}").between)
                for name in ("psi", "component")
            )
            return regressed(share, labels, psi, component, pairs.components, self.sizes)
        if first.kind == "adapted":
            return adapted(walk, labels, self.sizes)
        if first.kind in LINEAR_KINDS:
            return walked(walk, labels, self.sizes, poisson=first.kind == "poisson")
        raise NotImplementedError(
            f"The {first.kind} round needs its own way to spread actions, or a builder."
        )


def _size(round: Round) -> int:
    return round.steps or round.eigenvectors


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
    masks = {fold: int(visible_folds(np.array(fold))) for fold in edge_batches}
    with job.walk(member) as walk:
        first_steps = {
            masks[fold]: _first_step(walk.share, new_edges, job.rounds[0].bandwidth)
            for fold, new_edges in edge_batches.items()
        }
        means = job.means(walk, first_steps)
    fields: dict[Round, dict[int, Floats]] = {round: {} for round in job.rounds}
    for fold, visible in masks.items():
        summed = dict(zip(job.sizes, total(member, means.pop(visible)), strict=True))
        for round in job.rounds:
            fields[round][fold] = summed[_size(round)] * job.factors(round, visible)
    return {} if member.rank else fields


def _first_step(share: Share, new_edges: NewEdges, bandwidth: float) -> csr_array:
    """Question × this member's row: the chance of stepping there."""
    rows = new_edges.nodes - share.start
    own = (rows >= 0) & (rows < share.rows)
    chances = new_edges.walk_step(bandwidth)[own].astype(np.float32)
    return csr_array((chances, (own.nonzero()[0], rows[own])), shape=(len(rows), share.rows))


def _write(job: _Job, folder: str, member: TeamMember) -> tuple[str, ...]:
    store = job.problem.source.store
    nodes = job.fit.nodes.count
    rows = job.problem.chunk_rows(member.size)
    factors = job.factors(job.rounds[0], ALL_FOLDS)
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
                chunk = field[first : first + rows] * factors[start : start + WIDTH]
                write_chunk(store, keys[-1], (walk.share.start + first) // rows, chunk)
    return tuple(keys)
