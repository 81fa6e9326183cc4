"""What the kernels are given. They check no bounds, so whoever fills a record answers for its shapes."""

from typing import NamedTuple

from dpipe.compiled.pinned import (
    Address,
    Addresses,
    ByteMatrix,
    Bytes,
    Float32Matrix,
    Float32s,
    Float64Matrix,
    Float64s,
    Int32Matrix,
    Int32s,
    Int64Matrix,
    Int64s,
)

# In a point that a kernel searches for, a word that is left out has this code, and a number is NaN.
LEFT_OUT = -3
# The lowest code that a word can have.
LOWEST_CODE = -2
# The words of so many nodes are compared at once.
WORD_LANES = 64
# What a kernel says of one situation. Any other number is the slot of a shard that it needs.
DONE = -1
LEFT_TO_NUMPY = -2
NO_SLOT = -1
# The last three numbers of what a kernel gives for one situation.
NOVELTY = -3
IS_UNFAMILIAR = -2
IS_DECIDED = -1


class ScaleRecord(NamedTuple):
    """An `Encoder`'s scale for its numbers."""

    low: Float64s
    span: Float64s
    tails: Float64Matrix  # as in `Tails`
    reach: float


class DistanceRecord(NamedTuple):
    """A `Distance` other than the cosine."""

    weights: Float32s
    knot_starts: Int64s  # where each ranked column's knots begin, and the last one's end
    knots: Float64s
    ranks: Float64s


class GuideRecord(NamedTuple):
    """A `Guide` with its `Inputs`, for some values."""

    scaling: Address  # DistanceRecord
    words: Int64Matrix
    coded: Int64s
    roots: Int32s
    # Branch × (input, the threshold's bits, where its subset begins, first child, second child).
    branches: Int32Matrix
    in_subset: Bytes  # subsets end to end, each followed by a 0
    subset_width: int
    entry_starts: Int32s
    slots: Int32s
    amounts: Float32s
    linear_inputs: Int64s  # those that have any weight
    linear: Float64Matrix
    model_starts: Int64s  # with the end
    logits: Bytes
    columns: Int64s  # each slot's place among the values, or −1
    says: Float64s


class CentresRecord(NamedTuple):
    """`Centres`, with what `sketch` makes of each word."""

    centres: Float32Matrix  # column × centre
    tilt: Float64s
    word_sketches: Float32Matrix  # column after column, from `LOWEST_CODE` on
    word_starts: Int64s  # with the end
    word_widths: Int64s


class TallyRecord(NamedTuple):
    """One shard's tallies."""

    starts: Int64s
    tallies: Int32Matrix
    weights: Float32s  # empty if every experience weighs 1


class MembersRecord(NamedTuple):
    """One shard's members."""

    starts: Int64s
    members: Int32Matrix
    weights: Float32s  # empty if every experience weighs 1


class ShardRecord(NamedTuple):
    """One shard, as one search sees it."""

    numbers: Float32Matrix
    codes: Int32Matrix
    keys: Int32s
    rows: Int32s  # of the nodes that may be found
    cell_starts: Int64s  # among those
    # Each cell's bounding box, and for each column of words a bit for each of its codes, modulo 64.
    lows: Float32Matrix
    highs: Float32Matrix
    word_bits: Int64Matrix
    # Column of words × those nodes, and `WORD_LANES` more: the lowest byte of each code.
    word_bytes: ByteMatrix
    tallies: Address  # TallyRecord, except on a worker, which only searches
    members: Address  # MembersRecord, where there are tallies and the search is for voters
    firsts: Int32s
    lost: Bytes  # `OverlayShards.lost_voters` of each node; empty for none
    # The late nodes that belong here, and the row of each one's twin or −1.
    late: Int64s
    twins: Int64s


class SearchRecord(NamedTuple):
    """A `Search`. Shard s has the slot `first_slot` + s, and the late nodes are one more shard."""

    first_slot: int
    offsets: Int64s
    centres: Address  # CentresRecord
    cell_shards: Int32s
    cell_places: Int32s  # each cell's number within its shard
    probes: int
    word_costs: Float32s
    late_homes: Int32s  # the shard that each late node belongs in


class TwinShardRecord(NamedTuple):
    fingerprints: Int64s  # ascending
    rows: Int32s
    tallies: Address  # TallyRecord


class TwinsRecord(NamedTuple):
    first_slot: int
    shard_centres: Address  # CentresRecord
    factors: Int64s


class ChunkRecord(NamedTuple):
    values: Int32s


class DonorsRecord(NamedTuple):
    """Whose values stand in for the features that a situation leaves out."""

    number: int
    weighted: Address  # SearchRecord of all nodes
    plain: Address  # the same in the plain distance
    # The chunks of `NodeIndex.plain_nodes`, unless the two distances are one.
    first_slot: int
    chunk_offsets: Int64s


class MatchesRecord(NamedTuple):
    """What tells that a matching experience may overrule a vote."""

    rare_values: Bytes
    twins: Address  # TwinsRecord
    plain: Address  # SearchRecord of all nodes
    plain_groups: Addresses  # SearchRecord of each part group, if there are late nodes
    squared_gap: float
    squared_isolation: float
    most_matches: int
    surrounding: int
    enough_copies: int


class PartGroupRecord(NamedTuple):
    parts: Int64s
    search: Address  # SearchRecord
    # From its `Familiarity`.
    percentiles: Float64s
    levels: Float64s
    limit: float
    width: float


class VoteRecord(NamedTuple):
    k: int  # 0 for the most common action
    graded: bool
    trust: float
    depth: int
    value_starts: Int64s  # of each part, with the end
    prior: Float64s
    prior_turns: Int64s
    guided_values: Int64s
    first_late: int  # the first late experience's number, or 0 if there is none
    part_groups: Addresses  # PartGroupRecord


class RoundRecord(NamedTuple):
    """A vote of the nearest, from the plain point to the confidence."""

    scale: Address  # ScaleRecord
    distance: Address  # DistanceRecord, or none in the plain distance
    guide: Address  # GuideRecord, if the round needs one
    projection: Float64Matrix  # with no columns unless the distance is guided
    donors: Address  # DonorsRecord
    vote: Address  # VoteRecord
    wide_vote: Address  # VoteRecord that bounds the confidence where features are left out
    least_bound: float
    familiar_voters: int
    # If some experiences are retired: a SearchRecord, and how many of its nearest must have lost none.
    beside_retired: Address
    edge_count: int
    matches: Address  # MatchesRecord
    calibration_shares: Float64s
    calibration_chances: Float64s
    # For listing the precedents.
    part_weights: Float64s
    listed_copies: int
    share_decimals: int
