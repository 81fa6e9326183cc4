"""The experiences behind one decision."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields

import numpy as np

from dpipe.deferred import deferred, deferring
from dpipe.query.outcome import Outcome
from dpipe.query.voting import Query, depth
from dpipe.rounds.poll import Poll
from dpipe.rounds.round import NEAREST, Round
from dpipe.rounds.votes import TINY
from dpipe.space.encoder import Encoder
from dpipe.space.kernels import relative, walk_affinity
from dpipe.space.points import Floats, Ints, Points
from dpipe.version.node_index import NodeIndex
from dpipe.version.overlays.overlay import LATE_FOLD
from dpipe.version.part_group import PartGroup
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.tables import Member

# One situation may have been stored a million times. All its copies vote, but only the first are listed.
LISTED_COPIES = 100
# Shares that agree to so many decimals are equal, and the nearer precedent goes first.
SHARE_DECIMALS = 12
# A walk is retraced over its heaviest nodes only, and the heaviest voters among them are listed.
TRACED_NODES = 4096
TRACED_STEPS = 32
LISTED_NODES = 100


@deferring("values", "experience", "source", "row", "differences")
@dataclass(frozen=True)
class Precedent:
    """A stored experience that voted in a decision.

    Attributes:
        values: Every column of its row, as it was typed. They are read from the store when first asked for.
        experience: Its row in a map, counted from 0. For a row added since the fit, this lies beyond the
            map's end.
        source: The name of the table that it came from.
        row: Its row in that table, counted from 1 without the header.
        share: Its share of the vote.
        distance: Its distance from the situation, with the features weighted as in the graph.
        differences: The features in which it differs from the situation, each with its share of the squared
            distance, largest first.

    Examples:
        >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
        >>> precedent = decision.precedents[0]
        >>> precedent.source, precedent.values["Level"], list(precedent.differences)
        ('past.csv', 'High', ['DistanceKm'])
    """

    values: dict[str, object]
    experience: int  # its place in the order added, from 0: its row in a map
    source: str
    row: int  # counted from 1, without the header
    share: float  # of the vote
    distance: float  # from the situation, with the features weighted as in the graph
    # The features in which it differs, each with its share of the squared distance, largest first.
    differences: dict[str, float]

    def __getstate__(self) -> dict[str, object]:
        # Another process gets the values themselves, not the open store behind them.
        return {field.name: getattr(self, field.name) for field in fields(self)}


class PrecedentLoader:
    """Some experiences by their numbers, as precedents of a situation. It loads their deferred fields."""

    __slots__ = ("_gaps", "_node_index", "_numbers", "_situation", "_sources", "_stored")

    def __init__(
        self, stored: Experiences, node_index: NodeIndex, situation: Callable[[], Points], numbers: Ints
    ) -> None:
        """`situation` gives its plain point."""
        self._stored = stored
        self._node_index = node_index
        self._situation = situation
        self._numbers = numbers
        self._sources: tuple[list[str], list[int]] | None = None
        self._gaps: Floats | None = None

    def precedents(self, shares: Iterable[float], distances: Iterable[float]) -> list[Precedent]:
        listed = enumerate(zip(self._numbers.tolist(), shares, distances, strict=True))
        return [
            deferred(Precedent, share=share, distance=distance, _loader=self, _place=place, _number=number)
            for place, (number, share, distance) in listed
        ]

    def values(self, precedent: Precedent) -> dict[str, object]:
        return self._stored.row(number_of(precedent))

    def experience(self, precedent: Precedent) -> int:
        number = self._numbers[vars(precedent)["_place"]]
        if retirements := self._node_index.situations["weighted"].nodes.retirements:
            number = read_retired(self._node_index.store, retirements).place_of(number)
        return int(number)

    def source(self, precedent: Precedent) -> str:
        return str(self._located()[0][vars(precedent)["_place"]])

    def row(self, precedent: Precedent) -> int:
        return int(self._located()[1][vars(precedent)["_place"]])

    def differences(self, precedent: Precedent) -> dict[str, float]:
        if self._gaps is None:
            self._gaps = _gaps_to(self._node_index, self._situation(), self._numbers)
        features = self._node_index.situations["weighted"].encoder.features
        own = self._gaps[vars(precedent)["_place"]].astype(np.float64)
        order = (-own).argsort(kind="stable")[: np.count_nonzero(own)]
        names = [features[feature].name for feature in order.tolist()]
        return dict(zip(names, (own[order] / own.sum()).tolist(), strict=True))

    def _located(self) -> tuple[list[str], list[int]]:
        if self._sources is None:
            names, rows = self._stored.source(self._numbers)
            self._sources = (names, rows.tolist())
        return self._sources


def number_of(precedent: Precedent) -> int:
    """Its number in the store, which counts retired experiences too. Nothing has to be read for it."""
    number: int = vars(precedent)["_number"]
    return number


def voters_of(stored: Experiences, outcome: Outcome) -> list[Precedent]:
    node_index = outcome.query.node_index
    shares = dict[int, float]()
    for index, part_group in enumerate(node_index.part_groups["weighted"]):
        for experience, share in _shares(outcome, outcome.deciding(0, part_group.parts[0]), index):
            shares[experience] = shares.get(experience, 0.0) + share
    return precedents_of(stored, node_index, outcome.query.points, shares)


def supporters_of(stored: Experiences, query: Query, takers: PartGroup, poll: Poll) -> list[Precedent]:
    """Their shares are those of a vote among themselves."""
    places, members, votes = _members(takers, *poll.voters(0, NEAREST.k))
    shares = dict(_listed(places, members, votes / max(votes.sum(), TINY)))
    return precedents_of(stored, query.node_index, query.points, shares)


def precedents_of(
    stored: Experiences, node_index: NodeIndex, situation: Points, shares: dict[int, float]
) -> list[Precedent]:
    """List the precedents of a plain point, given each experience's share by its number."""
    if not shares:
        return []
    numbers = np.array(list(shares))
    portions = np.array(list(shares.values()))
    distances = np.sqrt(_gaps_to(node_index, situation, numbers).sum(axis=1, dtype=np.float64))
    order = np.lexsort((numbers, distances, -portions.round(SHARE_DECIMALS)))
    listing = PrecedentLoader(stored, node_index, lambda: situation, numbers[order])
    return listing.precedents(portions[order].tolist(), distances[order].tolist())


def _gaps_to(node_index: NodeIndex, situation: Points, numbers: Ints) -> Floats:
    own = node_index.geometry.learned.distance(situation)
    return feature_gaps(
        node_index.situations["weighted"].encoder, own, node_index.points_of("weighted", numbers)
    )


def _shares(outcome: Outcome, round: Round, index: int) -> list[tuple[int, float]]:
    query = outcome.query
    totals = outcome.round_votes.votes.totals[0]
    if not (round.diffuses and query.node_index.has_late):
        return _divided(query, round, index, totals)
    unguided = query.round_votes(round.untrusting).votes.totals[0]
    late = totals * (query.late_shares(round)[0] / np.maximum(unguided, TINY)).clip(max=1)
    theirs = _divided(query, query.late_round(round), index, late, late=True)
    # A late twin of a stored node votes in a map, but a field was spread without it.
    own = _divided(query, round, index, totals - late, late=False if round.definition.is_field else None)
    return own + theirs


def _divided(
    query: Query, round: Round, index: int, totals: Floats, *, late: bool | None = None
) -> list[tuple[int, float]]:
    """A value's share is divided among those who voted for it: all, or the late or the fitted only."""
    node_index = query.node_index
    part_group = node_index.part_groups[round.space][index]
    places, members, votes = _members(part_group, *_voters(query, round, part_group))
    if late is not None:
        rows = (members[:, Member.FOLD] == LATE_FOLD) == late
        places = places[rows]
        members = members[rows]
        votes = votes[rows]
    shares = np.zeros(len(places))
    values = node_index.values
    for part in part_group.parts:
        if not values.is_category[part]:
            share = totals[values.columns([part])].sum()
            shares += node_index.schema.parts[part].weight * share * votes / max(votes.sum(), TINY)
            continue
        columns = members[:, Member.ACTION + part] + node_index.values.offsets[part]
        shares += (
            node_index.schema.parts[part].weight
            * totals[columns]
            * votes
            / np.bincount(columns, votes)[columns]
        )
    return _listed(places, members, shares)


def _members(part_group: PartGroup, voted: Ints, portions: Floats) -> tuple[Ints, Ints, Floats]:
    """The voters at some nodes, which may repeat: each one's place among those, its row, and its votes."""
    nodes, repeats = np.unique(voted, return_inverse=True)
    places, members, weights = part_group.members(nodes)
    return places, members, np.bincount(repeats, portions)[places] * weights


def _listed(places: Ints, members: Ints, shares: Floats) -> list[tuple[int, float]]:
    listed = (np.arange(len(places)) - places.searchsorted(places) < LISTED_COPIES) & (shares > 0)
    return list(zip(members[listed, Member.EXPERIENCE].tolist(), shares[listed].tolist(), strict=True))


def _voters(query: Query, round: Round, part_group: PartGroup) -> tuple[Ints, Floats]:
    if round.definition.is_field:
        nodes, portions = _retrace(query, round)
        voting = np.flatnonzero(part_group.ballots(nodes[:, None]).known[:, 0])
        heaviest = voting[(-portions[voting]).argsort(kind="stable")[:LISTED_NODES]]
        if len(heaviest):
            return nodes[heaviest], portions[heaviest]
    binders = round.binders if round.definition.pools_binders else 1
    return query.polls(round)[part_group.index].voters(0, round.k or depth(round), binders)


def _retrace(query: Query, round: Round) -> tuple[Ints, Floats]:
    """The nodes that a label walk from the situation visits, and the expected visits to each copy."""
    new_edges = query.new_edges()
    visits = [_merged(new_edges.nodes[0], new_edges.walk_step(round.bandwidth)[0])]
    for _ in range(min(round.steps or TRACED_STEPS, TRACED_STEPS)):
        nodes, mass = visits[-1]
        heaviest = (-mass).argsort(kind="stable")[:TRACED_NODES]
        visits.append(_step(query.node_index, nodes[heaviest], mass[heaviest], round.bandwidth))
    nodes, mass = _merged(*map(np.concatenate, zip(*visits, strict=True)))
    return nodes, mass / query.node_index.situations["weighted"].rows("multiplicity").take(nodes)


def _step(node_index: NodeIndex, nodes: Ints, mass: Floats, bandwidth: float) -> tuple[Ints, Floats]:
    store = node_index.store
    graph = node_index.graph.shards
    keep = node_index.keep
    radii = graph.rows(store, "radius", keep=keep)
    copies = node_index.situations["weighted"].rows("multiplicity")
    lengths, ends = graph.lists(store, "starts", "neighbors", keep=keep).take(nodes)
    _, squared = graph.lists(store, "starts", "squared_distances", keep=keep).take(nodes)
    rows = np.arange(len(nodes)).repeat(lengths)
    staying = copies.take(nodes) - 1
    pulls = walk_affinity(
        relative(squared, radii.take(nodes)[rows], radii.take(ends)), bandwidth
    ) * copies.take(ends)
    mass = mass / (np.bincount(rows, pulls, len(nodes)) + staying)
    return _merged(np.append(ends, nodes), np.append(mass[rows] * pulls, mass * staying))


def _merged(nodes: Ints, mass: Floats) -> tuple[Ints, Floats]:
    distinct, places = np.unique(nodes[mass > 0], return_inverse=True)
    return distinct, np.asarray(np.bincount(places, mass[mass > 0]), np.float64)


def feature_gaps(encoder: Encoder, situation: Points, others: Points) -> Floats:
    """Other point × feature: what each adds to the squared distance from the situation."""
    gaps = np.hstack(
        [np.square(others.numbers - situation.numbers), (others.codes != situation.codes) * others.word_costs]
    )
    if situation.left_out is not None:
        gaps *= ~situation.left_out
    return np.add.reduceat(gaps, encoder.starts, axis=1) if encoder.embedded else gaps
