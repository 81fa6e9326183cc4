"""Runs a version's rounds on encoded situations."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.query.amounts import Estimates, ranges_of, with_amounts
from dpipe.query.compiled.round import CompiledRound, can_compile
from dpipe.query.confidence import confidence_of
from dpipe.query.outcome import Outcome
from dpipe.query.voting import Query
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.new_edges import NewEdges, mean_over
from dpipe.rounds.novelty import NOVELTY_DECIMALS, Novelty
from dpipe.rounds.objective import Objective
from dpipe.rounds.round import Round
from dpipe.rounds.rule import DecisionRule
from dpipe.space.encoder import REACH, Encoder
from dpipe.space.parts.kinds import kind_of_part, typed_values
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points
from dpipe.version.coordinates import Nystrom
from dpipe.version.empties import without_unused
from dpipe.version.node_index import NodeIndex
from dpipe.version.part_group import PartGroup
from dpipe.version.record import Evaluation, Fit, Serving
from dpipe_storage.mapped import Rows, map_chunk

# A situation is unfamiliar if it lacks over this share of the distance, in features that are seldom empty,
# or lacks every feature, or has a number that is out of all range.
MOST_LACKING = 0.5
SELDOM_EMPTY = 0.01
# About what a round takes in NumPy, beside its search and its guide: for any call, and for each situation.
CALL_SECONDS = 1e-3
SITUATION_SECONDS = 3e-5
PREPARED_SHARDS = 32


def outcome_of(
    query: Query,
    round: Round,
    rule: DecisionRule,
    calibration: Calibration,
    novelty_of: Callable[[Round, Query], Novelty],
) -> Outcome:
    """As it is served, and as held-out rows score it."""
    round_votes = query.answer(round)
    probabilities, novelty = confidence_of(query, round, round_votes, calibration, novelty_of(round, query))
    unfamiliar = np.asarray(novelty.doubt.any(axis=1))
    codes = rule.choose(round_votes.votes)
    estimates = with_amounts(query, round, round_votes, codes)
    ranges = ranges_of(query, estimates, calibration, unfamiliar)
    shares = np.fmax.reduce(novelty.shares, axis=1).round(NOVELTY_DECIMALS)
    return Outcome(
        round, query, round_votes, codes, probabilities, unfamiliar, estimates.actions, ranges, shares
    )


def decide_plainly(query: Query, round: Round, rule: DecisionRule) -> Estimates:
    """The round's own decisions, which no matching experience overrules."""
    round_votes = query.round_votes(round)
    return with_amounts(query, round, round_votes, rule.choose(round_votes.votes))


class Published:
    """The lookup of a served version."""

    def __init__(self, node_index: NodeIndex, fit: Fit, serving: Serving) -> None:
        store = node_index.store
        keep = node_index.keep
        self._lists = {
            (lists.epsilon, lists.level, group.index): lists.shards.rows(
                store, f"electorate={group.fitted}", keep=keep
            )
            for lists in serving.maps
            for group in node_index.part_groups["weighted"]
        }
        self._nystrom = {
            pairs.epsilon: Nystrom(node_index, fit.settings, pairs) for pairs in fit.maps.spectra
        }
        self._field = [Rows.of_array(store, key, keep=keep) for key in serving.field]

    def in_map(self, round: Round, part_group: PartGroup, binders: Ints) -> Ints:
        nearest = self._lists[round.epsilon, round.level, part_group.index].take(np.maximum(binders, 0))
        return np.where(binders[:, None] == NO_NODE, NO_NODE, nearest[:, : round.k])

    def by_embedding(self, round: Round, new_edges: NewEdges, candidates: Ints) -> Ints:
        return self._nystrom[round.epsilon].rank(round.level, new_edges, candidates)

    def field(self, round: Round, query: Query) -> Floats:
        new_edges = query.new_edges()
        step = new_edges.walk_step(round.bandwidth)
        means = np.hstack([mean_over(step, columns.take(new_edges.nodes.ravel())) for columns in self._field])
        return query.node_index.overlay.widen(means) if query.node_index.overlay else means


class Decider:
    """It needs no entry in the log, so a fit can use it before it publishes."""

    def __init__(
        self,
        node_index: NodeIndex,
        fit: Fit,
        evaluation: Evaluation,
        serving: Serving,
        empty_as_value: tuple[str, ...],
    ) -> None:
        store = node_index.store
        keep = node_index.keep
        overlay = node_index.overlay
        self.node_index = node_index
        self.empty_as_value = empty_as_value
        self.encoder = node_index.situations["weighted"].encoder
        self.rounds = evaluation.choice.rounds
        taken = map_chunk(store, f"{evaluation.folder}/actions")
        taken = overlay.whole_actions(taken) if overlay else taken
        self.rule = DecisionRule(
            Objective(node_index.schema, fit.settings.metric),
            node_index.prior,
            taken,
            evaluation.whole_actions,
        )
        self.parts = node_index.schema.parts
        self.values = {part.name: typed_values(part) for part in self.parts}
        # The parts that nobody may vote on, which only a `where` can bring about.
        self.unknown_parts: list[int] = []
        self._evaluation = evaluation
        self._calibrations = dict(zip(self.rounds, evaluation.calibrations, strict=True))
        self._lookup = Published(node_index, fit, serving)
        part_groups = node_index.part_groups["weighted"]
        self._silent = [map_chunk(store, f"{serving.folder}/silent={group.fitted}") for group in part_groups]
        self._has_silent_components = any(len(silent) for silent in self._silent)
        self._compiled_rounds: dict[Round, CompiledRound | None] = {}
        self._components = Rows.of_array(store, f"{fit.maps.spectra[0].folder}/component", keep=keep)
        self._needs = _needs(fit)
        regrouped = evaluation.for_part_groups([part_group.fitted for part_group in part_groups])
        self._familiarity = {space: regrouped.familiarity(space) for space in evaluation.familiar}

    def new_query(self, points: Points, unused: Mask | None = None, *, outside: bool = False) -> Query:
        """`unused` is situation × feature, in the table's order. `outside` is as in `DecideOptions`."""
        vague = np.ones(len(points), bool) if outside else None
        if unused is not None:
            vague = (unused @ self._needs > MOST_LACKING) | unused.all(axis=1) | outside
            vague |= (np.abs(points.numbers) >= REACH).any(axis=1)
            points = without_unused(self.encoder, points, unused, self.empty_as_value)
        return Query(self.node_index, self._lookup, self._evaluation.choice.fallback, points, vague=vague)

    def action(self, codes: Ints) -> dict[str, object]:
        """Each part's value as the user had it, from one row of an outcome's `actions`."""
        amounts = self.node_index.values.amounts
        action = {
            part.name: kind_of_part(part).typed(part, codes[index : index + 1])[0]
            if index in amounts
            else self.values[part.name][code]
            for index, (part, code) in enumerate(zip(self.parts, codes.tolist(), strict=True))
        }
        return action | {self.parts[index].name: None for index in self.unknown_parts}

    def calibration(self, round: Round) -> Calibration:
        return self._calibrations[round]

    def run(self, round: Round, query: Query) -> Outcome:
        """For one situation."""
        compiled = self.compiled(round, len(query))
        return (compiled and compiled.run_one(query)) or self._run_in_numpy(round, query)

    def run_in_batches(self, round: Round, query: Query) -> Iterator[tuple[Ints, Outcome]]:
        """Each outcome comes with its rows of the query."""
        rows: Ints = np.arange(len(query))
        if (compiled := self.compiled(round, len(query))) and not compiled.is_quicker_in_numpy(query):
            rows = yield from compiled.run_in_batches(query)
            query = query.of_rows(rows)
        for batch in query.in_batches([round]) if len(rows) else ():
            yield rows[batch.rows], self._run_in_numpy(round, batch)

    def prepare_rounds(self) -> None:
        """Decide a stored situation from each of the first shards, so that they are read."""
        stored = self.node_index.situations["euclidean"]
        points = stored.take(stored.offsets[:-1][np.diff(stored.offsets) > 0][:PREPARED_SHARDS])
        for round, row in product(self.rounds, range(len(points))):
            self.run(round, self.new_query(points[row : row + 1]))

    def _run_in_numpy(self, round: Round, query: Query) -> Outcome:
        outcome = outcome_of(query, round, self.rule, self._calibrations[round], self._novelty)
        if self.unknown_parts:
            outcome.probabilities[:, self.node_index.values.columns(self.unknown_parts)] = 0
        return outcome

    def compiled(self, round: Round, situations: int) -> CompiledRound | None:
        kernels = LOADER.kernels or LOADER.kernels_for(CALL_SECONDS + situations * SITUATION_SECONDS)
        if kernels is None:
            return None
        if round not in self._compiled_rounds:
            compiled = None
            if can_compile(self.node_index, round) and not (
                self._has_silent_components or self.unknown_parts
            ):
                familiarity = self._familiarity[round.space]
                compiled = CompiledRound(
                    kernels, self.node_index, round, self.rule, self._calibrations[round], familiarity
                )
            self._compiled_rounds[round] = compiled
        return self._compiled_rounds[round]

    def _novelty(self, round: Round, query: Query) -> Novelty:
        novelty = self._familiarity[round.space].novelty(query.distances(round.space))
        if self._has_silent_components:
            components = self._components.take(query.nearest("weighted", None, 1)[0][:, 0])
            novelty.doubt[np.column_stack([np.isin(components, silent) for silent in self._silent])] = 1
        if query.vague is not None:
            novelty.doubt[query.vague] = 1
        return novelty


def _needs(fit: Fit) -> Floats:
    """Each feature's share of the squared distance, or 0 if it is often empty in the base too."""
    encoder = Encoder(fit.schema)
    weights = encoder.by_feature(fit.geometry.learned.distance.weights)
    squares = np.square([weights[feature.name] for feature in fit.schema.features])
    usual = [feature.empty <= SELDOM_EMPTY * fit.nodes.experiences for feature in fit.schema.features]
    return np.asarray(squares * usual / squares.sum())
