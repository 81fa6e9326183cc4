"""Products on a team of three threads, against the whole matrix."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from dpipe.spectral.in_place import InPlace
from dpipe.spectral.operator import Operator
from dpipe.spectral.share import Share
from dpipe.spectral.solver import solve
from dpipe.spectral.spill_buffer import SpillBuffer
from tests.spectral import graphs

BOUNDS = [0, 5, 200, 600]


class Thread:
    size = 3

    def __init__(self, rank, queues):
        self.rank = rank
        self.queues = queues
        self.on_waiting = lambda: None

    def send(self, outgoing):
        for rank, array in outgoing.items():
            self.queues[self.rank, rank].put(array)

    def receive(self, senders):
        self.on_waiting()
        return {rank: self.queues[rank, self.rank].get(timeout=200) for rank in senders}


@pytest.mark.parametrize(("alpha", "in_place"), [(0.0, False), (0.5, True)])
def test_a_team_multiplies_its_own_columns_before_it_waits_for_the_halo(monkeypatch, alpha, in_place):
    monkeypatch.setattr("dpipe.spectral.share.TILE_ROWS", 8)
    sample = graphs.cloud(600)
    weights = sample.weights(0.3).toarray()
    weights /= np.outer(*[weights.sum(axis=1) ** alpha] * 2)
    matrix = weights / np.sqrt(np.outer(*[weights.sum(axis=1)] * 2))
    block = np.random.default_rng(0).normal(size=(600, 16)).astype(np.float32)
    queues = {(sender, receiver): SimpleQueue() for sender in range(3) for receiver in range(3)}

    def check(rank):
        own = slice(*BOUNDS[rank : rank + 2])
        team = Thread(rank, queues)
        share = Share(team, sample, BOUNDS)
        operator = Operator(share, SpillBuffer(1 << 20), 0.3, alpha)
        source = np.vstack([block[own], np.full((len(share.halo), 16), np.nan, np.float32)])
        target = source if in_place else np.empty_like(source)
        early = []
        team.on_waiting = lambda: early.append(target[: share.rows].copy())
        operator.multiply(
            source, InPlace(share, operator.spill_buffer) if in_place else target, 2.0, 0.0, 0.0
        )
        np.testing.assert_allclose(early[0], 2 * matrix[own, own] @ block[own], atol=1e-5)
        np.testing.assert_allclose(target[: share.rows], 2 * matrix[own] @ block, atol=1e-5)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, range(3)))


def test_a_team_converges_when_only_one_member_is_short_of_memory():
    sample = graphs.cloud(600)
    queues = {(sender, receiver): SimpleQueue() for sender in range(3) for receiver in range(3)}

    def values(rank):
        operator = Operator(Share(Thread(rank, queues), sample, BOUNDS), SpillBuffer(1 << 24), 0.3)
        return solve(operator, 8, seed=0, budget=600, dense_nodes=0, frugal=rank == 1).values

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(values, range(3)):
            np.testing.assert_allclose(found, sample.eigenvalues(0.3)[:8], atol=1e-5)
