"""Approximate search: each shard with a halo of guests from the shards around it, then a merge."""

from functools import partial

import numpy as np

from dpipe.graph import descent, exact
from dpipe.graph.lists import Nearest
from dpipe.query.situations import Situations
from dpipe.space.cells import Centres
from dpipe.stages.nearest import read_nearest, search_everywhere, send_edges, write_nearest
from dpipe.stages.plan import MOST_GUESTS
from dpipe.stages.run import Run
from dpipe.stages.shuffle import Sent, Slice, deliver, gather
from storage.arrays import write_array
from storage.mapped import map_chunk
from storage.store import fresh_name

# A node is a guest of its second and third nearest shard, if their centres are at most this many times as
# far as its own.
HALO_RATIO = 1.2
HOSTS = 2
SMALLEST_DESCENT = 4096


def search_with_halo(run: Run, situations: Situations, scratch: str, count: int) -> list[Sent]:
    _compile(run)
    shards = range(len(situations.nodes.shards))
    guests = run.each("finding halos", partial(_invite, situations, scratch), shards)
    search = partial(
        _search, situations, scratch, count, run.settings.seed, MOST_GUESTS * run.plan.shard_rows
    )
    found = run.each("searching shards", search, enumerate(deliver(guests)))
    return run.each("merging halos", partial(_merge, situations, scratch, count), enumerate(deliver(found)))


def _compile(run: Run) -> None:
    workers = run.client.scheduler_info(n_workers=-1)["workers"]
    one_per_host = list({worker["host"]: address for address, worker in workers.items()}.values())
    cold = [
        address
        for address, ready in run.client.run(descent.is_compiled, workers=one_per_host).items()
        if not ready
    ]
    if cold:
        run.progress.note("Compiling pynndescent, once for this installation. It takes about a minute.")
        jobs = [
            run.client.submit(descent.compile_apart, workers=[address], allow_other_workers=True, pure=False)
            for address in cold
        ]
        run.client.gather(jobs)


def _invite(situations: Situations, scratch: str, shard: int) -> Sent:
    store = situations.store
    centres = Centres(map_chunk(store, f"{situations.nodes.folder}/shard_centres"))
    hosts, squared = centres.nearest(situations.sketch(situations.shard(shard)), 1 + HOSTS)
    ratios = np.sqrt(squared / np.maximum(squared[:, :1], 1e-30))
    rows, ranks = np.nonzero((ratios <= HALO_RATIO) & (hosts != shard))
    order = hosts[rows, ranks].argsort(kind="stable")
    rows, ranks = rows[order], ranks[order]
    folder = fresh_name(f"{scratch}/guests")
    write_array(store, f"{folder}/guests", rows + situations.offsets[shard], ["guest"])
    write_array(store, f"{folder}/ratios", ratios[rows, ranks].astype(np.float32), ["guest"])
    return Sent(folder, hosts[rows, ranks].searchsorted(np.arange(len(centres) + 1)))


def _search(
    situations: Situations,
    scratch: str,
    count: int,
    seed: int,
    most_guests: int,
    job: tuple[int, list[Slice]],
) -> Sent:
    shard, invited = job
    store = situations.store
    nodes = situations.nodes_of(shard)
    if invited:
        closest = gather(store, invited, "ratios").argsort(kind="stable")[:most_guests]
        nodes = np.sort(np.concatenate([nodes, gather(store, invited, "guests")[closest]]))
    points, firsts = situations.take(nodes), situations.firsts.take(nodes)
    if len(nodes) <= count:
        # Too few to fill the lists, so this small shard looks through all the others.
        nearest = search_everywhere(situations, nodes, count)
    elif len(nodes) < max(SMALLEST_DESCENT, 4 * count):
        candidates = exact.Candidates(points, nodes, firsts, np.ones_like(nodes))
        nearest = exact.without_itself(exact.search_one(points, nodes, count + 1, candidates))
    else:
        nearest = descent.descend(points, nodes, firsts, situations.encoder.word_counts, count, seed)
    folder = fresh_name(f"{scratch}/found")
    write_nearest(store, folder, nearest)
    write_array(store, f"{folder}/asked", nodes, ["node"])
    return Sent(folder, nodes.searchsorted(situations.offsets))


def _merge(situations: Situations, scratch: str, count: int, job: tuple[int, list[Slice]]) -> Sent:
    shard, visits = job
    first, last = situations.offsets[shard : shard + 2]
    nearest = Nearest.empty(last - first, count)
    for folder, start, stop in visits:
        rows = map_chunk(situations.store, f"{folder}/asked")[start:stop] - first
        nearest.absorb(rows, read_nearest(situations.store, folder)[start:stop])
    return send_edges(situations, scratch, shard, nearest)
