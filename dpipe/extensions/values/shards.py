"""A worker's tasks for a policy: summing a shard's transitions, and writing its nodes' values."""

from collections.abc import Iterator

import numpy as np

from dpipe.extensions.values.bases import ValueBasis
from dpipe.extensions.values.lspi import FOLDS, Samples, TransitionSums, sums_of, support
from dpipe.extensions.values.transitions import read_moves
from dpipe.space.hashing import mix
from dpipe.space.points import NO_NODE, Floats
from dpipe_storage.arrays import write_array
from dpipe_storage.store import Store, fresh_name

TILE_ELEMENTS = 1 << 21
FOLD_SALT = 11


def shard_sums(
    store: Store, actions: int, basis: ValueBasis, weights: Floats | None, fold: int | None, shard: str
) -> TransitionSums:
    moves = read_moves(store, shard)
    folds = mix(moves.steps, FOLD_SALT) % FOLDS
    sums = TransitionSums.zero(actions, basis.size)
    wanted = np.arange(len(folds)) if fold is None else np.flatnonzero(folds == fold)
    for tile in _tiles(len(wanted), basis):
        rows = wanted[tile]
        nodes = moves.nodes[rows]
        successors = moves.successors[rows]
        here, there = np.split(
            basis.at(store, np.append(nodes, np.where(successors < 0, nodes, successors))), 2
        )
        there[successors == NO_NODE] = 0
        sums += sums_of(Samples(here, moves.actions[rows], moves.rewards[rows], there), actions, weights)
    return sums


def write_values(
    store: Store, basis: ValueBasis, weights: Floats, halves: Floats, folder: str, span: tuple[int, int]
) -> str:
    nodes = np.arange(*span)
    folder = fresh_name(f"{folder}/shard")
    values, sources, shares = np.empty((3, len(nodes), len(weights)), np.float32)
    for tile in _tiles(len(nodes), basis):
        functions = basis.at(store, nodes[tile])
        values[tile] = functions @ weights.T
        sources[tile] = functions @ (weights * basis.gains).T
        shares[tile] = support(functions, halves)
    for name, array in {"values": values, "sources": sources, "support": shares}.items():
        write_array(store, f"{folder}/{name}", array, ["node", "action"])
    return folder


def _tiles(count: int, basis: ValueBasis) -> Iterator[slice]:
    rows = TILE_ELEMENTS // basis.size
    return (slice(start, start + rows) for start in range(0, count, rows))
