"""What a network's delay costs a solve on two workers: python -m benchmarks.latency [STORE].

Without a store, it fits 131,072 rows of `manifold` first. That gives each worker one shard, the least that a
member of a team ever has, so the delay weighs most. The workers reach each other through relays on loopback,
which hold every byte back for the same time in each direction.
"""

import logging
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue

import dask
from distributed import Client, Nanny, Scheduler, SpecCluster

import dpipe
from benchmarks.inputs import manifold
from benchmarks.measure import print_header, print_row
from dpipe.cluster.clients import LOCAL_CONFIG
from dpipe.cluster.dask_teams import run_on_workers
from dpipe.cluster.member import WorkerMember
from dpipe.cluster.plan import LARGEST_SHARD
from dpipe.progress import Progress
from dpipe.query.serving.opening import open_version
from dpipe.settings import MapSettings
from dpipe.stages.spectrum.eigenpairs import find_eigenpairs
from dpipe.stages.stored_graph import GraphProblem, StoredGraph
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.store import Store

LOOPBACK = "127.0.0.1"
WORKERS = 2
WORKER_MEMORY = 3_000_000_000
DELAYS = (0, 0.001, 0.01)
SCRATCH = "latency"


class Relay:
    """Passes connections on to a port. `delay` may be changed at any time."""

    def __init__(self, port: int) -> None:
        self.delay = 0.0
        self._target = port
        self._server = socket.create_server((LOOPBACK, 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            near, _ = self._server.accept()
            with suppress(OSError):
                far = socket.create_connection((LOOPBACK, self._target))
                for source, target in ((near, far), (far, near)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pieces: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
                    threading.Thread(target=self._read, args=(source, pieces), daemon=True).start()
                    threading.Thread(target=self._write, args=(target, pieces), daemon=True).start()

    def _read(self, source: socket.socket, pieces: SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while piece := source.recv(1 << 22):
                pieces.put((time.monotonic() + self.delay, piece))
        pieces.put((0, b""))

    def _write(self, target: socket.socket, pieces: SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            for due, piece in iter(pieces.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)


@contextmanager
def relayed_workers() -> Iterator[tuple[Client, list[Relay]]]:
    ports = [_free_port() for _ in range(WORKERS)]
    relays = [Relay(port) for port in ports]
    common = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "dashboard": False}
    workers = {
        port: {
            "cls": Nanny,
            "options": common
            | {
                "silence_logs": logging.CRITICAL,
                "nthreads": 1,
                "worker_port": port,
                "contact_address": f"tcp://{LOOPBACK}:{relay.port}",
            },
        }
        for port, relay in zip(ports, relays, strict=True)
    }
    with (
        dask.config.set(LOCAL_CONFIG),
        SpecCluster(workers, {"cls": Scheduler, "options": common}, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(WORKERS)
        yield client, relays


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def time_solve(problem: GraphProblem, epsilon: float, member: WorkerMember) -> tuple[float, float, int, int]:
    started = time.perf_counter()
    used = time.thread_time()
    pairs = find_eigenpairs(problem, epsilon, SCRATCH, member)
    assert isinstance(pairs, Eigenpairs)
    return time.perf_counter() - started, time.thread_time() - used, pairs.products, member.turn


def main(location: str) -> None:
    # By its module's name, so that the workers can import it.
    from benchmarks.latency import time_solve

    store = Store.open(location)
    version = open_version(store, None).version
    graph = StoredGraph(store, version.nodes, version.graph)
    problem = GraphProblem(graph, version.settings.only(MapSettings), WORKER_MEMORY, 0)
    job = partial(time_solve, problem, version.maps.spectra[0].epsilon)
    with relayed_workers() as (client, relays):
        solve = partial(run_on_workers, client, Progress(), "solving", [job], WORKERS)
        solve()  # loads the kernels
        print_header(
            f"One solve for {version.nodes.count:,} nodes on {WORKERS} workers",
            *("Delay each way", "Time", "Arithmetic", "Block products", "Exchanges"),
        )
        for delay in DELAYS:
            for relay in relays:
                relay.delay = delay
            [members] = solve()
            seconds, used, products, exchanges = map(max, zip(*members, strict=True))
            print_row(f"{1000 * delay:g} ms", f"{seconds:.1f} s", f"{used:.1f} s", products, exchanges)
    store.remove(SCRATCH)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if not sys.argv[1:]:
            table = manifold(WORKERS * LARGEST_SHARD, 0).drop(columns=["first", "second"])
            dpipe.fit(folder, table, method="paper", epsilons=[0.3], levels=[1], workers=WORKERS)
        main(sys.argv[1] if sys.argv[1:] else folder)
