"""Which features explain a decision.

A feature is a reason if it adds more to the distance from some other experiences than to that from the
precedents. The others are a sample of the base, or the nearest experiences that took the runner-up.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dpipe.query.outcome import Outcome
from dpipe.query.precedents import Precedent, feature_gaps
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.voting import Query
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import NO_NODE, Floats, Ints, Mask
from dpipe.space.values import spell
from dpipe.version.situations import Situations

MOST_REASONS = 5
# Of the strongest reason's share: a weaker one is left out.
WEAKEST = 0.2
SAMPLED_NODES = 256
SEARCHED_NODES = 256
COMPARED = 5
# A value prevails at a node if it has most of the votes of so many nodes there.
SURROUNDING = 9
QUOTED_LETTERS = 60


@dataclass(frozen=True)
class Reason:
    """A feature that brought the precedents near, or that speaks against the runner-up. Print it to read it.

    Attributes:
        feature: The feature's name.
        value: Its value in the situation, as text.
        theirs: Its value in a typical precedent or, with `against`, in a typical experience that took the
            runner-up.
        against: The part and the runner-up that it speaks against, or `None` if it brought the precedents
            near.
        share: How much it explains, from 0 to 1, of the squared distance to the stored experiences at large
            or, with `against`, to those that took the runner-up.

    Examples:
        >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
        >>> print(decision.reasons[-1])
        Crowd is 'yes', but 'no' where Handling was 'Monitor'
    """

    feature: str
    value: str
    theirs: str
    against: dict[str, object] | None
    share: float

    def __str__(self) -> str:
        own = f"{self.feature} is {_quoted(self.value)}"
        if self.against is not None:
            [(part, runner_up)] = self.against.items()
            return f"{own}, but {_quoted(self.theirs)} where {part} was {runner_up!r}"
        if self.value == self.theirs:
            return f"{own}, as in the precedents"
        if not self.theirs:
            return f"{own}, and a typical precedent leaves it empty"
        return f"{own}, near the precedents' {_quoted(self.theirs)}"


def load_reasons(
    opened: OpenVersion,
    situation: Mapping[str, object],
    query: Query,
    outcome: Outcome | None,
    voters: list[Precedent],
) -> list[Reason]:
    """Without the `outcome` of a vote there is no runner-up."""
    if not voters:
        return []
    features = opened.encoder.features
    given = opened.encoder.schema.respelled(situation)

    def reasons(
        far: Floats,
        near: Floats,
        quoted: Floats,
        rows: list[dict[str, object]],
        against: dict[str, object] | None,
    ) -> list[Reason]:
        """`far` and `near` are the features' mean gaps. `quoted` has the gaps of the `rows` to quote from."""
        shares = (far - near) / (float(far.sum()) or 1.0)
        typical = quoted.argsort(axis=0, kind="stable")[(len(rows) - 1) // 2]
        if against is not None:
            # A feature speaks against the runner-up only through those that differ in it.
            is_same = quoted[typical, np.arange(len(typical))] == 0
            typical = np.where(is_same, quoted.argmax(axis=0), typical)
        return [
            Reason(
                features[index].name,
                spell(given.get(features[index].column)),
                spell(rows[typical[index]].get(features[index].column)),
                against,
                float(shares[index]),
            )
            for index in (-shares).argsort(kind="stable")[:MOST_REASONS]
            if shares[index] > WEAKEST * max(shares.max(), 0)
        ]

    gaps = np.array([[p.differences.get(f.name, 0) * p.distance**2 for f in features] for p in voters])
    sample = query.node_index.situations["weighted"].spaced_sample(SAMPLED_NODES)
    found = reasons(
        _gaps(query, sample).mean(axis=0),
        np.average(gaps, axis=0, weights=[voter.share for voter in voters]),
        gaps[:COMPARED],
        [voter.values for voter in voters[:COMPARED]],
        None,
    )
    if outcome is None:
        return found
    nearby: dict[int, Ints] = {}
    for index, runner_up in enumerate(outcome.runners_up()[0]):
        part = opened.encoder.schema.parts[index]
        if kind_of_part(part).is_estimated or runner_up < 0:
            continue
        group = query.node_index.part_group_of(index).index
        if group not in nearby:
            nearby[group] = _nearest_first(query, group, sample)
        own, _ = _taking(query, nearby[group], index, outcome.codes[0, index])
        rivals, experiences = _taking(query, nearby[group], index, runner_up)
        if len(own) and len(rivals):
            theirs = _gaps(query, rivals)
            against = {part.name: kind_of_part(part).typed(part, runner_up[None])[0]}
            rows = opened.experiences.take(experiences)
            found += reasons(theirs.mean(axis=0), _gaps(query, own).mean(axis=0), theirs, rows, against)
    return found


def _gaps(query: Query, nodes: Ints) -> Floats:
    """Node × feature: what each adds to the squared distance from the situation."""
    situations = query.node_index.situations["weighted"]
    return feature_gaps(situations.encoder, query.placed("weighted"), situations.take(nodes))


def _nearest_first(query: Query, group: int, sample: Ints) -> Ints:
    """The nearest voters and the sample, in which a runner-up may still be found if it is far away."""
    node_index = query.node_index
    found = node_index.nearest("weighted", group, query.placed("weighted"), SEARCHED_NODES)
    if node_index.has_late:
        found = node_index.with_late("weighted", group, query.placed("weighted"), found)
    nodes = np.union1d(found[0][found[0] != NO_NODE], sample)
    return np.asarray(nodes[_gaps(query, nodes).sum(axis=1).argsort(kind="stable")])


def _taking(query: Query, nodes: Ints, part: int, value: int) -> tuple[Ints, Ints]:
    """The first few nodes at which a value was taken, each with one such experience."""
    part_group = query.node_index.part_group_of(part)
    ballots = part_group.ballots(nodes[None])
    took = ballots.actions[:, part_group.parts.index(part)] == value
    places, firsts = np.unique(ballots.slots[took], return_index=True)
    votes = np.bincount(ballots.slots, np.where(took, 1, -1) * ballots.weights, len(nodes)).astype(float)
    voting = np.flatnonzero(ballots.known[0])
    # A stray exception says nothing of where the value belongs, unless there are only such.
    prevails = _prevails(part_group.situations, nodes[voting], votes[voting], voting.searchsorted(places))
    kept = np.flatnonzero(prevails if prevails.any() else ~prevails)[:COMPARED]
    return nodes[places[kept]], ballots.firsts[took][firsts[kept]]


def _prevails(situations: Situations, nodes: Ints, votes: Floats, places: Ints) -> Mask:
    """For some of the nodes, whether the votes for and against a value around there add up in its favour."""
    vectors = situations.sketch(situations.take(nodes))
    scores = np.square(vectors).sum(axis=1) - 2 * vectors[places] @ vectors.T
    around = scores.argpartition(min(SURROUNDING, len(nodes)) - 1, axis=1)[:, :SURROUNDING]
    return np.asarray(votes[around].sum(axis=1) > 0)


def _quoted(text: str) -> str:
    return repr(text if len(text) <= QUOTED_LETTERS else f"{text[:QUOTED_LETTERS]}…") if text else "empty"
