"""The first half of the cells stage: encode blocks of experiences, and sort each by shard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.ingest.blocks import read_standing
from dpipe.ingest.changes.forms import Forms
from dpipe.ingest.encode import Labels, encode_labels, encode_stored, identities
from dpipe.rounds.kinds import Space
from dpipe.selection.split import assign_folds, split_keys, units
from dpipe.space.cells import Centres, sketch
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import Hashes, hash_points, mix, uniform
from dpipe.space.points import Floats, Ints, Points
from dpipe.space.schema import Schema
from dpipe.stages.shuffle import Sent, Shuffle
from dpipe.version.geometry import Placer
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.layout import Order
from dpipe_storage.log import read_state
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store, fresh_name
from dpipe_storage.tables import Member

BLOCK_ARRAYS = ("numbers", "codes", "members", "hashes", "identities", "weights", "order_keys")


@dataclass(frozen=True)
class Shares:
    """How much is sampled: of all experiences to place the shards, and of the labelled to place the folds."""

    shards: float
    folds: float


@dataclass(frozen=True)
class Placement:
    """A learned space to lay the experiences out in, and the keys at which the folds begin."""

    placer: Placer
    space: Space
    edges: Floats

    def place(self, points: Points, keys: Floats, rows: range) -> Points:
        """Of a block's standing experiences, each by the guide of its fold."""
        return self.placer.stored(self.space, points, assign_folds(keys, self.edges))


@dataclass(frozen=True)
class EncodedBlock:
    """An encoded block, and what the driver needs of it to place shards and folds."""

    folder: str
    sample: Floats
    sample_keys: Ints
    split_sample: Floats
    # For each part, a digest of which rows know it.
    known: tuple[int, ...]
    word_costs: tuple[float, ...] | None


def held_out_keys(
    store: Store, schema: Schema, seed: int, labels: Labels, numbers: Ints, order_keys: Ints
) -> tuple[Hashes, Floats]:
    """What each row is held out with, and the key that places it in a fold."""
    if schema.fixed_folds is not None:
        seed = schema.fixed_folds.seed
        # A row's order key changes when its action comes, but the number of its first form never does.
        order_keys = Forms.read(store, read_state(store)).first(numbers)
    unit = units(order_keys, labels.ids, labels.groups)
    return unit, split_keys(unit, labels.times, seed)


def encode_block(
    store: Store,
    scratch: str,
    contents: Contents,
    schema: Schema,
    seed: int,
    order: Order,
    shares: Shares,
    placement: Placement | None,
    rows: range,
) -> EncodedBlock:
    encoder = Encoder(schema, store)
    is_plain = placement is None or placement.space == "euclidean"
    pieces = []
    actions = []
    hashes = []
    known_by = []
    unit = []
    keys = []
    weights = []
    retired = read_retired(store, contents.retirements)
    block_keys = order.between(store, rows.start, rows.stop)
    for numbers, table in read_standing(store, contents.batches, rows.start, rows.stop, retired):
        pieces.append(encode_stored(encoder, contents.batches, numbers, table).points)
        labels = encode_labels(encoder, table)
        actions.append(labels.actions)
        weights.append(labels.weights)
        if is_plain:
            hashes.append(hash_points(pieces[-1]))
            known_by.append(identities(hashes[-1], labels))
        own_units, own_keys = held_out_keys(
            store, schema, seed, labels, numbers, block_keys[numbers - rows.start]
        )
        unit.append(own_units)
        keys.append(own_keys)
    points = Points.join(pieces)
    action = np.concatenate(actions)
    key = np.concatenate(keys)
    if placement is not None:
        points = placement.place(points, key, rows)

    experiences = retired.standing(rows.start, rows.stop)
    order_keys = block_keys[experiences - rows.start]
    members = np.zeros((len(experiences), Member.ACTION + action.shape[1]), np.int32)
    members[:, Member.EXPERIENCE] = experiences
    members[:, Member.UNIT] = mix(np.concatenate(unit)).astype(np.int32)
    members[:, Member.ACTION :] = action
    folder = fresh_name(f"{scratch}/encoded/block")
    arrays = {
        "numbers": points.numbers,
        "codes": points.codes,
        "members": members,
        "hashes": np.concatenate(hashes) if placement is None else hash_points(points),
        "identities": np.concatenate(known_by) if is_plain else np.empty((len(points), 0), np.uint64),
        "weights": np.concatenate(weights),
        "order_keys": order_keys,
        "keys": key,
    }
    for name, values in arrays.items():
        write_array(store, f"{folder}/{name}", values, ["experience", name][: values.ndim])

    draw = uniform(order_keys, seed + 1)
    sampled = draw < shares.shards
    return EncodedBlock(
        folder,
        sample=sketch(points[sampled], encoder.word_counts),
        sample_keys=order_keys[sampled],
        split_sample=key[(draw < shares.folds) & ((action >= 0).any(axis=1) | (not schema.parts))],
        known=tuple(int(mix(experiences[part >= 0]).sum()) for part in action.T),
        word_costs=points.costs,
    )


@dataclass(frozen=True)
class Router:
    word_counts: Sequence[int]
    costs: tuple[float, ...] | None
    centres: Floats
    edges: Floats
    # Where stretches of time begin, and the first one's number.
    stretches: Floats | None
    first_stretch: int = 0

    def __call__(self, shuffle: Shuffle, encoded: str) -> Sent:
        arrays = {name: map_chunk(shuffle.store, f"{encoded}/{name}") for name in BLOCK_ARRAYS}
        points = Points(arrays["numbers"], arrays["codes"], self.costs)
        shards = Centres(self.centres).nearest(sketch(points, self.word_counts))[0][:, 0]
        members = arrays["members"].copy()
        keys = map_chunk(shuffle.store, f"{encoded}/keys")
        members[:, Member.FOLD] = assign_folds(keys, self.edges)
        if self.stretches is not None:
            members[:, Member.UNIT] = self.first_stretch + assign_folds(keys, self.stretches)
        return shuffle.send(shards, **arrays | {"members": members})
