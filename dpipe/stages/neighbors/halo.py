"""Approximate search: search each shard with a halo of nearby shards' nodes, and merge the lists."""

from functools import partial

import numpy as np

from dpipe.cluster.plan import MOST_HALO_SHARDS
from dpipe.cluster.run import Run
from dpipe.graph import descent, exact
from dpipe.graph.lists import Nearest
from dpipe.graph.tree import Queries
from dpipe.space.cells import Centres
from dpipe.space.points import Floats, Ints, Points
from dpipe.stages.neighbors.nearest import read_nearest, search_everywhere, send_edges, write_nearest
from dpipe.stages.neighbors.reach import TreeTrial, try_tree
from dpipe.stages.neighbors.recall import HALO_NODES, QUERY_NEIGHBORS, ExactSample
from dpipe.stages.shuffle import Sent, Slice, deliver, gather
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import fresh_name

# A node joins the halo of a nearby shard whose centre is at most some ratio as far away as its own shard's.
# The ratio is the lowest at which this share of a sample's true neighbour pairs meet in some shard.
HOSTS = 3
PAIRS_TOGETHER = 0.997
HALO_RATIOS = (1.05, 1.3)
SMALLEST_DESCENT = 4096


def search_with_halo(
    run: Run, situations: Situations, scratch: str, count: int, truth: ExactSample
) -> list[Sent]:
    tree = try_tree(run, situations, count)
    if not tree.beats_descent:
        _compile(run)
    shards = range(len(situations.nodes.shards))
    halo_nodes = run.each(
        "finding halos", partial(send_halo, situations, scratch, _ratio(situations, truth, count)), shards
    )
    search = partial(
        _search, situations, scratch, count, tree, run.seed, MOST_HALO_SHARDS * run.plan.shard_rows
    )
    found = run.each("searching shards", search, enumerate(deliver(halo_nodes)))
    return run.each(
        "merging halos", partial(merge_visits, situations, scratch, count), enumerate(deliver(found))
    )


def _compile(run: Run) -> None:
    if run.client is None:
        return
    from dpipe.cluster.tasks import tasks_on
    from dpipe.cluster.workers import ask_workers, list_workers

    one_per_host = {worker["host"]: address for address, worker in list_workers(run.client).items()}
    is_compiled = ask_workers(run.client, lambda _: descent.CACHE.is_filled(), one_per_host.values())
    if cold := [address for address, ready in is_compiled.items() if not ready]:
        run.progress.note("Compiling pynndescent, once for this installation. It takes about a minute.")
        with tasks_on(run.client, "compiling pynndescent", run.progress.note) as tasks:
            for number, address in enumerate(cold):
                tasks.submit(number, descent.CACHE.fill, prefer=address)
            for _ in cold:
                tasks.wait_for_one()


def _hosts(situations: Situations, points: Points, count: int = HOSTS) -> tuple[Ints, Floats]:
    """Return each point's nearest shards, and their centres' distances as multiples of the nearest one's."""
    hosts, squared = Centres(situations.index("shard_centres")).nearest(situations.sketch(points), 1 + count)
    return hosts, np.sqrt(squared / np.maximum(squared[:, :1], 1e-30))


def _ratio(situations: Situations, truth: ExactSample, count: int) -> float:
    neighbors = truth.neighbors[:HALO_NODES, : min(count, QUERY_NEIGHBORS)]
    pairs = truth.nodes[:HALO_NODES].repeat(neighbors.shape[1]), neighbors.ravel()
    (left, left_ratios), (right, right_ratios) = (_hosts(situations, situations.take(end)) for end in pairs)
    shared = left[:, :, None] == right[:, None, :]
    needed = np.where(shared, np.maximum(left_ratios[:, :, None], right_ratios[:, None, :]), np.inf)
    return float(np.clip(np.quantile(needed.min(axis=(1, 2)), PAIRS_TOGETHER, method="higher"), *HALO_RATIOS))


def send_halo(
    situations: Situations,
    scratch: str,
    ratio: float,
    shard: int,
    only: Ints | None = None,
    count: int = HOSTS,
) -> Sent:
    """Send a shard's nodes, or `only` these rows of it, to the halos of up to `count` other shards each."""
    store = situations.store
    travelling = slice(None) if only is None else only
    hosts, ratios = _hosts(situations, situations.shard(shard)[travelling], count)
    rows, ranks = np.nonzero((ratios <= ratio) & (hosts != shard))
    order = hosts[rows, ranks].argsort(kind="stable")
    rows = rows[order]
    ranks = ranks[order]
    folder = fresh_name(f"{scratch}/halo")
    write_array(store, f"{folder}/halo", situations.nodes_of(shard)[travelling][rows], ["node"])
    write_array(store, f"{folder}/ratios", ratios[rows, ranks].astype(np.float32), ["node"])
    return Sent(folder, hosts[rows, ranks].searchsorted(np.arange(len(situations.offsets))))


def _search(
    situations: Situations,
    scratch: str,
    count: int,
    tree: TreeTrial,
    seed: int,
    most_halo_nodes: int,
    job: tuple[int, list[Slice]],
) -> Sent:
    shard, in_halo = job
    store = situations.store
    nodes = situations.nodes_of(shard)
    if in_halo:
        closest = gather(store, in_halo, "ratios").argsort(kind="stable")[:most_halo_nodes]
        nodes = np.sort(np.concatenate([nodes, gather(store, in_halo, "halo")[closest]]))
    points = situations.take(nodes)
    firsts = situations.node_keys.take(nodes)
    if len(nodes) <= count:
        # This shard has too few nodes to fill the lists, so it searches all the others.
        nearest = search_everywhere(situations, nodes, count)
    elif (is_small := len(nodes) < max(SMALLEST_DESCENT, 4 * count)) or tree.beats_descent:
        candidates = exact.Candidates(points, nodes, firsts, np.ones_like(nodes))
        found = exact.search_one(
            Queries.of(points, nodes), count + 1, candidates, 1.0 if is_small else tree.reach
        )
        nearest = exact.without_itself(found)
    else:
        nearest = descent.descend(points, nodes, firsts, situations.encoder.word_counts, count, seed)
    return send_found(situations, scratch, nodes, nearest)


def send_found(situations: Situations, scratch: str, nodes: Ints, nearest: Nearest) -> Sent:
    folder = fresh_name(f"{scratch}/found")
    write_nearest(situations.store, folder, nearest)
    write_array(situations.store, f"{folder}/asked", nodes, ["node"])
    return Sent(folder, nodes.searchsorted(situations.offsets))


def merge_visits(situations: Situations, scratch: str, count: int, job: tuple[int, list[Slice]]) -> Sent:
    shard, visits = job
    first, last = situations.offsets[shard : shard + 2]
    nearest = Nearest.empty(last - first, count)
    for folder, start, stop in visits:
        rows = map_chunk(situations.store, f"{folder}/asked")[start:stop] - first
        nearest.absorb(rows, read_nearest(situations.store, folder)[start:stop])
    return send_edges(situations, scratch, shard, nearest)
