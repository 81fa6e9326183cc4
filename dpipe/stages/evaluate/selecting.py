"""Trying the candidates on held-out rows, and choosing what to serve."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.learn.sample import Sample
from dpipe.rounds.kinds import Circumstances, Space
from dpipe.rounds.new_edges import NewEdges
from dpipe.rounds.objective import Objective
from dpipe.rounds.round import BINDER_COUNTS, MAJORITY, NEAREST, Round
from dpipe.rounds.votes import Values
from dpipe.selection.candidates import (
    direct_families,
    field_families,
    map_family,
    trusting,
    uniform_votes,
)
from dpipe.selection.choose import Choice, Family, champion_of, choose
from dpipe.selection.evidence import GridScores
from dpipe.selection.paper import Raced, best_of, find_peak, first_round, refinements
from dpipe.selection.trust import chosen_trust, fitted_trust
from dpipe.space.points import Floats, Ints
from dpipe.stages.evaluate.questions import Chunk, HeldOutDecider, chunks_of
from dpipe.stages.evaluate.race import RACE_STEPS, WithBinders, race
from dpipe.stages.field_builders import builder_of


class Comparison:
    """Held-out rows, and each round's decisions and scores on them."""

    def __init__(self, run: Run, decider: HeldOutDecider, questions: Sample) -> None:
        self.run = run
        self.decider = decider
        self.questions = questions
        self.chunks = chunks_of(questions, decider.fit)
        self.predicted: dict[Round, Ints] = {}
        self.row_scores: dict[Round, Floats] = {}
        self._objective = Objective(decider.fit.schema, decider.fit.settings.metric)
        self._row_weights = self._objective.row_weights(questions.actions, questions.weights)
        self._order = np.concatenate([chunk.places for chunk in self.chunks]).argsort()

    def score(self, rounds: Iterable[Round]) -> None:
        if not (new := [round for round in dict.fromkeys(rounds) if round not in self.row_scores]):
            return
        chunks = with_fields(self.run, self.decider, self.chunks, new)
        results = self.run.each(f"scoring {len(new)} rounds", partial(self.decider.predict, new), chunks)
        self.chunks = [chunk for _, chunk in results]
        predicted = np.concatenate([codes for codes, _ in results])[self._order]
        for round, codes in zip(new, predicted.swapaxes(0, 1), strict=True):
            self.predicted[round] = codes
            self.row_scores[round] = self._objective.row_scores(
                codes, self.questions.actions, self._row_weights
            )

    def trusts(self, rounds: Sequence[Round]) -> dict[Round, float]:
        chunks = with_fields(self.run, self.decider, self.chunks, rounds)
        jobs = [(chunk, self._row_weights[chunk.places]) for chunk in chunks]
        results = self.run.each("weighing the guide", partial(self.decider.weigh_guide, rounds), jobs)
        self.chunks = [chunk for _, chunk in results]
        return dict(
            zip(rounds, map(fitted_trust, np.sum([sums for sums, _ in results], axis=0)), strict=True)
        )

    def with_binders(self) -> WithBinders:
        """Once the fallback, and a weighted vote that is deep enough to hold the binders, are scored."""
        asked = self.questions
        part_groups = range(len(self.decider.fit.nodes.part_groups))
        binders = [
            np.stack([chunk.found["weighted", e][0][:, : max(BINDER_COUNTS)] for e in part_groups], axis=1)
            for chunk in self.chunks
        ]
        return WithBinders(
            asked.folds,
            np.concatenate(binders)[self._order],
            self.predicted[self.decider.fallback],
            asked.actions,
            self._row_weights,
        )

    def race(self, baseline: Round, level_o: Round, folder: str) -> Raced:
        """A map that is clearly behind `baseline` drops out. The report keeps the first step's scores."""
        fit = self.decider.fit
        store = self.run.store
        first = self.questions[: RACE_STEPS[0][0]]
        own = fit.nodes.of_experiences(store).take(first.experiences)
        rows = slice(len(first))
        raced, stored = race(
            self.run, fit, self.with_binders(), self.row_scores[baseline], self.questions.units, own
        )
        epsilons = [pairs.epsilon for pairs in fit.maps.spectra]
        levels = fit.maps.levels

        def grid(row_scores: Raced) -> Floats:
            by_map = np.array([[row_scores[e, t][rows] for t in levels] for e in epsilons], np.float32)
            return np.moveaxis(by_map, 2, 0)

        GridScores(
            epsilons=np.array(epsilons),
            levels=np.array(levels),
            units=first.units,
            row_weights=self._row_weights[rows].sum(axis=1),
            new=grid(raced),
            stored=grid(stored),
            euclidean=np.column_stack([self.row_scores[round][rows] for round in uniform_votes("euclidean")]),
            level_o=self.row_scores[level_o][rows],
        ).write(store, folder)
        return raced


def with_fields(
    run: Run, decider: HeldOutDecider, chunks: Sequence[Chunk], rounds: Sequence[Round]
) -> list[Chunk]:
    """The chunks, with the fields that these rounds read."""
    wanted = dict.fromkeys(round.untrusting for round in rounds if round.definition.is_field)
    if not (rounds := [round for round in wanted if any(round not in chunk.fields for chunk in chunks)]):
        return list(chunks)
    joined = run.each("joining held-out rows to the graph", decider.new_edges, chunks)
    by_fold: dict[int, list[NewEdges]] = {}
    spans = []
    for new_edges, chunk in joined:
        start = sum(len(earlier.nodes) for earlier in by_fold.setdefault(chunk.fold, []))
        spans.append(slice(start, start + len(new_edges.nodes)))
        by_fold[chunk.fold].append(new_edges)
    edge_batches = {
        fold: NewEdges(
            *(np.concatenate([getattr(piece, f.name) for piece in pieces]) for f in fields(NewEdges))
        )
        for fold, pieces in by_fold.items()
    }
    read: dict[Round, dict[int, Floats]] = {}
    for builder in dict.fromkeys(map(builder_of, rounds)):
        own = [round for round in rounds if builder_of(round) is builder]
        read |= builder.read_fields(run, decider.fit, own, edge_batches)
    return [
        replace(
            chunk,
            fields={**chunk.fields, **{round: field[chunk.fold][rows] for round, field in read.items()}},
        )
        for (_, chunk), rows in zip(joined, spans, strict=True)
    ]


def level_o(decider: HeldOutDecider) -> Space:
    return "euclidean" if decider.fit.geometry.learned.distance.is_plain else "weighted"


def without_evidence(decider: HeldOutDecider) -> Choice:
    served = uniform_votes(level_o(decider))[0]
    steps = {
        "majority": MAJORITY,
        "euclidean": uniform_votes("euclidean")[0],
        served.kind: served,
        "served": served,
    }
    return Choice((served,), served, steps, 0, None, (), 0)


def as_the_paper(comparison: Comparison, folder: str) -> Choice:
    space = level_o(comparison.decider)
    row_scores = comparison.row_scores
    # The deepest weighted vote finds the binders.
    comparison.score(
        [MAJORITY, *uniform_votes("euclidean"), *uniform_votes(space), uniform_votes("weighted")[-1]]
    )
    steps = {"majority": MAJORITY} | {
        name: best_of(uniform_votes(name), row_scores) for name in ("euclidean", space)
    }
    first = first_round(steps[space], row_scores)
    comparison.decider = replace(comparison.decider, fallback=first)
    raced = comparison.race(first, steps[space], folder)
    peak, tau = find_peak(raced, row_scores[steps[space]])
    rounds = (first, *refinements(raced, peak, tau, row_scores[first]))
    steps |= {"diffusion": peak, "served": rounds[-1]}
    return Choice(
        rounds, first, steps, len(row_scores) - 1 + _size(raced), peak, tau, len(comparison.questions)
    )


def as_decides_best(comparison: Comparison, folder: str) -> Choice:
    fit = comparison.decider.fit
    row_scores = comparison.row_scores
    units = comparison.questions.units
    learned = fit.geometry.learned
    widest = fit.maps.spectra[0]
    base = Circumstances(
        labelled=sum(fit.nodes.labelled),
        experiences=fit.nodes.experiences,
        values=tuple(len(part.values) for part in fit.schema.parts),
        guide=learned.guides is not None,
        guided_space=bool(learned.beta),
        epsilon=widest.epsilon,
        eigenvectors=len(widest.eigenvalues),
        wavelets=fit.settings.wavelets,
        has_amounts=bool(Values.of(fit.schema).amounts),
        has_suggested=fit.schema.fixed_folds is not None,
    )
    direct = direct_families(base)
    diffusing = field_families(base)
    trusts: dict[Round, float] = {}
    if base.guide:
        trusts = comparison.trusts(_rounds([direct["guided"], *diffusing]))
        if base.chosen:
            trusts = {round: chosen_trust(trust) for round, trust in trusts.items()}
        guided = trusting(direct["guided"], trusts).rounds
        direct["guided"] = Family(
            [round for round in guided if round.trust or round.kind == "guided"] or guided
        )
        diffusing = [trusting(family, trusts) for family in diffusing]
    comparison.score([MAJORITY, *_rounds([*direct.values(), *diffusing])])

    nearest = champion_of(direct["weighted"].rounds, row_scores, units)
    raced = comparison.race(
        best_of([round for round in row_scores if not round.trust], row_scores), nearest, folder
    )
    peak, tau = find_peak(raced, row_scores[nearest])
    diffusing.append(map_family(peak, _size(raced), trusts.get(nearest, 0.0)))
    comparison.score(diffusing[-1].rounds)
    if base.chosen and base.guide:
        diffusing = [
            Family([r for r in each.rounds if r.trust] or each.rounds, each.size) for each in diffusing
        ]
    # What the user has said of the distance holds, even if the plain one scores better.
    is_free = not fit.has_given_distance
    scarce = base.scarce and len(diffusing) > 1
    rounds, steps = choose(direct, diffusing, row_scores, units, scarce=scarce, plain_allowed=is_free)
    return Choice(rounds, NEAREST, steps, len(row_scores) - 1 + _size(raced), peak, tau, len(units))


def _rounds(families: Iterable[Family]) -> list[Round]:
    return [round for family in families for round in family.rounds]


def _size(raced: Raced) -> int:
    return sum(row_scores[0].size for row_scores in raced.values())
