"""Held-out experiences, asked as new situations by the code that serves decisions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpipe.learn.sample import Sample
from dpipe.query.amounts import Estimates, guide_estimates, voters_medians
from dpipe.query.decider import decide_plainly
from dpipe.query.voting import Found, Query
from dpipe.rounds.kinds import Space
from dpipe.rounds.new_edges import NewEdges
from dpipe.rounds.objective import Objective
from dpipe.rounds.round import NEAREST, Round
from dpipe.rounds.rule import DecisionRule
from dpipe.rounds.votes import Votes
from dpipe.selection.trust import amount_trust_sums, trust_sums
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Floats, Ints
from dpipe.stages.map_search import nearest_in_map
from dpipe.version.coordinates import Nystrom
from dpipe.version.empties import stored_empties, without_unused
from dpipe.version.node_index import NodeIndex
from dpipe.version.part_group import PartGroup
from dpipe.version.record import Fit
from dpipe_storage.store import Store

# A chunk keeps a search for each row and part group, so with many part groups it has fewer rows.
CHUNK_ROWS = 2500
CHUNK_SEARCHES = 5000


@dataclass(frozen=True)
class Chunk:
    """Questions of one fold, their places among all that are asked, and what is known of them so far."""

    questions: Sample
    places: Ints
    found: dict[tuple[Space, int | None], Found] = field(default_factory=dict)
    chances: Floats | None = None
    fields: Mapping[Round, Floats] = field(default_factory=dict)

    @property
    def fold(self) -> int:
        return int(self.questions.folds[0])


def chunks_of(questions: Sample, fit: Fit) -> list[Chunk]:
    most = min(CHUNK_ROWS, -(-CHUNK_SEARCHES // len(fit.nodes.part_groups)))
    by_fold = [np.flatnonzero(questions.folds == fold) for fold in np.unique(questions.folds)]
    return [
        Chunk(questions[places], places)
        for rows in by_fold
        for places in np.array_split(rows, -(-len(rows) // most))
    ]


@dataclass(frozen=True)
class HeldOutDecider:
    store: Store
    fit: Fit
    taken: Ints
    whole: bool
    fallback: Round = NEAREST
    empty_as_value: tuple[str, ...] = ()

    def node_index(self, fold: int) -> NodeIndex:
        return NodeIndex(self.store, self.fit.schema, self.fit.geometry, self.fit.graph, fold)

    def new_query(self, chunk: Chunk, rounds: Sequence[Round]) -> Query:
        lookup = _Hidden(self.node_index(chunk.fold), self.fit, chunk, rounds)
        encoder = lookup.node_index.situations["euclidean"].encoder
        points = chunk.questions.points
        points = without_unused(encoder, points, stored_empties(encoder, points), self.empty_as_value)
        return Query(
            lookup.node_index, lookup, self.fallback, points, chances=chunk.chances, found=lookup.found
        )

    def rule(self, query: Query) -> DecisionRule:
        objective = Objective(self.fit.schema, self.fit.settings.metric)
        return DecisionRule(objective, query.node_index.prior, self.taken, self.whole)

    def decide(
        self, query: Query, rounds: Sequence[Round]
    ) -> Iterator[tuple[Round, slice, Votes, Estimates]]:
        """Each round's votes and decisions, some rows at a time."""
        rule = self.rule(query)
        for batch in query.in_batches(rounds):
            for round in rounds:
                yield round, batch.rows, batch.round_votes(round).votes, decide_plainly(batch, round, rule)

    def predict(self, rounds: Sequence[Round], chunk: Chunk) -> tuple[Ints, Chunk]:
        """Question × round × part, and the chunk with its searches, so that none is made twice."""
        query = self.new_query(chunk, rounds)
        shape = (len(chunk.places), len(rounds), len(self.fit.schema.parts))
        values = query.node_index.values
        predicted = np.empty(shape, np.int32 if values.amounts else np.min_scalar_type(-max(values.sizes)))
        for round, rows, _, estimates in self.decide(query, rounds):
            predicted[rows, rounds.index(round)] = estimates.actions
        return predicted, replace(chunk, found=query.found, chances=query.chances)

    def weigh_guide(self, rounds: Sequence[Round], job: tuple[Chunk, Floats]) -> tuple[Floats, Chunk]:
        """Each round's sums for its trust, given the rows' weights; and the chunk with its searches."""
        chunk, row_weights = job
        query = self.new_query(chunk, rounds)
        sums = np.zeros((len(rounds), 2))
        guided = [replace(round, trust=1.0) for round in rounds]
        for batch in query.in_batches([*rounds, *guided]):
            truth = chunk.questions.actions[batch.rows]
            sums += [
                trust_sums(
                    batch.round_votes(own).votes,
                    batch.round_votes(other).votes,
                    truth,
                    row_weights[batch.rows],
                )
                for own, other in zip(rounds, guided, strict=True)
            ]
            for part in batch.node_index.values.amounts:
                if (guessed := guide_estimates(batch, part)) is not None:
                    known = positions_of(truth[:, part]), row_weights[batch.rows, part]
                    sums += [
                        amount_trust_sums(voters_medians(batch, round, part).centres, guessed, *known)
                        for round in rounds
                    ]
        return sums, replace(chunk, found=query.found, chances=query.chances)

    def new_edges(self, chunk: Chunk) -> tuple[NewEdges, Chunk]:
        query = self.new_query(chunk, [])
        return query.new_edges(), replace(chunk, found=query.found)


class _Hidden:
    """The lookup of held-out rows. A map is searched once, for the most binders and voters of any round."""

    def __init__(self, node_index: NodeIndex, fit: Fit, chunk: Chunk, rounds: Sequence[Round]) -> None:
        self.node_index = node_index
        self.found = dict(chunk.found)
        self._fit = fit
        self._fields = chunk.fields
        self._rounds = [round for round in rounds if round.definition.uses_map]
        self._lists: dict[tuple[float, int, int], tuple[Ints, Ints]] = {}

    def in_map(self, round: Round, part_group: PartGroup, binders: Ints) -> Ints:
        key = (round.epsilon, round.level, part_group.index)
        if key not in self._lists:
            nodes = np.unique(
                self.found["weighted", part_group.index][0][:, : max(r.binders for r in self._rounds)]
            )
            visible = np.full(len(nodes), self.node_index.visible)
            spectrum = self._fit.maps.spectrum(round.epsilon)
            self._lists[key] = (
                nodes,
                nearest_in_map(
                    part_group, spectrum, round.level, nodes, visible, max(r.k for r in self._rounds)
                ),
            )
        nodes, lists = self._lists[key]
        return lists[nodes.searchsorted(binders), : round.k]

    def by_embedding(self, round: Round, new_edges: NewEdges, candidates: Ints) -> Ints:
        nystrom = Nystrom(self.node_index, self._fit.settings, self._fit.maps.spectrum(round.epsilon))
        return nystrom.rank(round.level, new_edges, candidates)

    def field(self, round: Round, query: Query) -> Floats:
        return self._fields[round.untrusting][query.rows]
