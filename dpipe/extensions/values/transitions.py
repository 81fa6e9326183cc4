"""From rows to transitions: find each row's successor, wherever it is stored, and sort them into the shards.

Each row is sent to a bucket twice: as an arrival at its own step, and as a departure for the next. A bucket
is chosen by a hash of episode and step, so that one long episode is spread as evenly as many short ones.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.errors import InputError
from dpipe.ingest.blocks import read_stored
from dpipe.ingest.encode import encode_labels, encode_steps
from dpipe.space.hashing import mix
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe.stages.shuffle import Received, Sent, Shuffle
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store, fresh_name

MOST_ACTIONS = 256
BLOCKS_PER_BUCKET = 4


class Column(IntEnum):
    """The columns of the int64 tables that hold rows and transitions."""

    EXPERIENCE = 0
    NODE = 1
    # In a row, the hash of its episode and step. In a transition, the next node, or NO_NODE after an ending.
    LINK = 2
    ENDING = 3
    REWARD = 4  # the bits of a float64
    STEP = 5  # the hash of its own episode and step, by which folds are drawn
    ACTION = 6  # in a row, the parts' codes from here on; in a stored transition, the whole action's index


@dataclass(frozen=True)
class Transitions:
    shards: tuple[str, ...]  # the arrays of those shards that have any
    actions: tuple[tuple[int, ...], ...]  # each whole action that was taken, as its parts' codes
    count: int
    endings: int
    cut_short: int  # rows without an ending or a next step
    incomplete: int  # rows without an action or a reward


@dataclass(frozen=True)
class Moves:
    experiences: Ints
    steps: Ints
    nodes: Ints
    actions: Ints
    rewards: Floats
    successors: Ints  # NO_NODE after an ending


@dataclass(frozen=True)
class _Linked:
    sent: Sent
    actions: set[tuple[int, ...]]
    endings: int
    cut_short: int


def link_transitions(run: Run, situations: Situations, contents: Contents, folder: str) -> Transitions:
    scratch = f"{folder}/scratch"
    blocks = run.plan.blocks(0, contents.numbered)
    buckets = -(-len(blocks) // BLOCKS_PER_BUCKET)
    arriving, departing = (Shuffle(run.store, f"{scratch}/{name}", buckets) for name in ("to", "from"))
    by_shard = Shuffle(run.store, f"{scratch}/shards", len(situations.nodes.shards))
    read = partial(_send_block, situations, contents, arriving, departing)
    arrivals, departures = zip(*run.each("reading steps", read, blocks), strict=True)
    jobs = zip(arriving.deliver(run, arrivals), departing.deliver(run, departures), strict=True)
    linked = run.each("linking steps", partial(_link, situations, contents, by_shard), filter(any, jobs))
    actions = sorted(set().union(*(each.actions for each in linked)))
    if len(actions) > MOST_ACTIONS:
        raise InputError(
            f"The transitions take over {MOST_ACTIONS} distinct actions, and each needs a value function. "
            "Fit with fewer parts in the action, or with coarser [bins]."
        )
    received = filter(None, by_shard.deliver(run, [each.sent for each in linked]))
    shards = run.each("sorting transitions", partial(_write_shard, run.store, actions, folder), received)
    run.store.remove(scratch)
    return Transitions(
        tuple(shards),
        tuple(actions),
        count=sum(each.sent.rows for each in linked),
        endings=sum(each.endings for each in linked),
        cut_short=sum(each.cut_short for each in linked),
        incomplete=contents.count - sum(sent.rows for sent in departures),
    )


def read_moves(store: Store, shard: str) -> Moves:
    table = map_chunk(store, shard)
    return Moves(
        table[:, Column.EXPERIENCE],
        table[:, Column.STEP],
        table[:, Column.NODE],
        table[:, Column.ACTION],
        table[:, Column.REWARD].view(np.float64),
        table[:, Column.LINK],
    )


def _send_block(
    situations: Situations, contents: Contents, arriving: Shuffle, departing: Shuffle, rows: range
) -> tuple[Sent, Sent]:
    store = situations.store
    columns = situations.schema.episodes
    start = rows.start
    assert columns is not None
    stored = Experiences(store, contents.batches)
    arrivals = []
    departures = []
    for piece in read_stored(store, contents.batches, rows.start, rows.stop):
        nodes = situations.nodes.of_experiences(store).between(start, start + len(piece))
        [source], [row] = stored.source(np.array([start]))
        standing = np.flatnonzero(nodes != NO_NODE)
        if len(standing) < len(piece):
            piece = piece.take(standing)
        steps = encode_steps(columns, piece, source=source, first_row=int(row))
        actions = encode_labels(situations.encoder, piece).actions
        here, following = (mix(steps.episodes + mix(steps.steps + ahead)).view(np.int64) for ahead in (0, 1))
        rewards = steps.rewards.view(np.int64)
        table = np.column_stack(
            [start + standing, nodes[standing], here, steps.endings, rewards, here, actions]
        )
        has_action = (actions >= 0).all(axis=1)
        arrivals.append(table[:, : Column.ENDING].copy())
        # An ending without an action is the final situation itself, which is worth nothing more.
        arrivals[-1][steps.endings & (actions < 0).all(axis=1), Column.NODE] = NO_NODE
        table[:, Column.LINK] = following
        departures.append(table[has_action & ~np.isnan(steps.rewards)])
        start += len(nodes)

    def send(shuffle: Shuffle, table: Ints) -> Sent:
        return shuffle.send(table[:, Column.LINK] % shuffle.receivers, rows=table)

    return send(arriving, np.concatenate(arrivals)), send(departing, np.concatenate(departures))


def _link(
    situations: Situations, contents: Contents, by_shard: Shuffle, job: tuple[Received, Received]
) -> _Linked:
    store = situations.store
    width = Column.ACTION + len(situations.schema.parts)
    arrivals, table = (own.gather("rows") if own else np.empty((0, width), np.int64) for own in job)
    arrivals = arrivals[arrivals[:, Column.LINK].argsort(kind="stable")]
    keys = arrivals[:, Column.LINK]
    if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
        raise _repeated_step(store, contents, arrivals[repeats[0] : repeats[0] + 2, Column.EXPERIENCE])
    goes_on = (table[:, Column.ENDING] == 0) & np.isin(table[:, Column.LINK], keys)
    successors = np.full(len(table), NO_NODE)
    successors[goes_on] = arrivals[keys.searchsorted(table[goes_on, Column.LINK]), Column.NODE]
    table[:, Column.LINK] = successors
    kept = table[goes_on | (table[:, Column.ENDING] == 1)]
    shards = situations.offsets.searchsorted(kept[:, Column.NODE], "right") - 1
    return _Linked(
        by_shard.send(shards, rows=kept),
        set(map(tuple, np.unique(kept[:, Column.ACTION :], axis=0)[: MOST_ACTIONS + 1].tolist())),
        endings=int((kept[:, Column.LINK] == NO_NODE).sum()),
        cut_short=len(table) - len(kept),
    )


def _write_shard(store: Store, actions: list[tuple[int, ...]], folder: str, received: Received) -> str:
    table = received.gather("rows")
    key = fresh_name(f"{folder}/shard")
    taken, places = np.unique(table[:, Column.ACTION :], axis=0, return_inverse=True)
    table[:, Column.ACTION] = np.take(
        [actions.index(tuple(codes)) for codes in taken.tolist()], places.ravel()
    )
    order = np.lexsort((table[:, Column.STEP], table[:, Column.NODE]))
    write_array(store, key, table[order, : Column.ACTION + 1], ["transition", "column"])
    return key


def _repeated_step(store: Store, contents: Contents, experiences: Ints) -> InputError:
    sources, rows = Experiences(store, contents.batches).source(experiences)
    first, second = (f"{source}, row {row}" for source, row in zip(sources, rows, strict=True))
    return InputError(
        f"{first} and {second} have the same episode and step. Episode names must be unique across all "
        "tables. Withdraw the table, add it again with other names, and re-fit."
    )
