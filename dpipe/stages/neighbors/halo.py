"""Approximate search: search each shard with a halo of nearby shards' nodes, and merge the lists."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpipe.cluster.plan import MOST_HALO_SHARDS
from dpipe.cluster.run import Run
from dpipe.graph import descent, exact
from dpipe.graph.tree import Queries
from dpipe.space.cells import Centres
from dpipe.space.points import Floats, Ints, Points
from dpipe.stages.neighbors.exchange import ListExchange
from dpipe.stages.neighbors.nearest import search_everywhere
from dpipe.stages.neighbors.reach import TreeTrial, try_tree
from dpipe.stages.neighbors.recall import HALO_NODES, QUERY_NEIGHBORS, ExactSample
from dpipe.stages.shuffle import Received, Sent
from dpipe.version.situations import Situations

# A node joins the halo of a nearby shard whose centre is at most some ratio as far away as its own shard's.
# The ratio is the lowest at which this share of a sample's true neighbour pairs meet in some shard.
HOSTS = 3
PAIRS_TOGETHER = 0.997
HALO_RATIOS = (1.05, 1.3)
SMALLEST_DESCENT = 4096


def search_with_halo(
    run: Run, exchange: ListExchange, count: int, truth: ExactSample
) -> tuple[Sequence[str], Sequence[Sent]]:
    """Each shard's lists from home, and those of its halo."""
    situations = exchange.situations
    tree = try_tree(run, situations, count)
    if not tree.beats_descent:
        _compile(run)
    [ratio] = run.each("sizing halos", partial(_ratio, situations, count), [truth])
    sent = run.each(
        "finding halos", partial(_send_halo, exchange, ratio), range(len(situations.nodes.shards))
    )
    search = partial(_search, exchange, count, tree, run.seed, MOST_HALO_SHARDS * run.plan.shard_rows)
    halos = exchange.halos.deliver(run, sent)
    homes, visits = zip(*run.each("searching shards", search, enumerate(halos)), strict=True)
    return homes, visits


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


def _ratio(situations: Situations, count: int, truth: ExactSample) -> float:
    neighbors = truth.neighbors[:HALO_NODES, : min(count, QUERY_NEIGHBORS)]
    pairs = truth.nodes[:HALO_NODES].repeat(neighbors.shape[1]), neighbors.ravel()
    (left, left_ratios), (right, right_ratios) = (_hosts(situations, situations.take(end)) for end in pairs)
    shared = left[:, :, None] == right[:, None, :]
    needed = np.where(shared, np.maximum(left_ratios[:, :, None], right_ratios[:, None, :]), np.inf)
    return float(np.clip(np.quantile(needed.min(axis=(1, 2)), PAIRS_TOGETHER, method="higher"), *HALO_RATIOS))


def find_hosts(
    situations: Situations, shard: int, points: Points, ratio: float, count: int = HOSTS
) -> tuple[Ints, Ints, Floats]:
    """Up to `count` other shards for each of a shard's points: the point's row, the host, and its ratio."""
    hosts, ratios = _hosts(situations, points, count)
    rows, ranks = np.nonzero((ratios <= ratio) & (hosts != shard))
    return rows, hosts[rows, ranks], ratios[rows, ranks].astype(np.float32)


def _send_halo(exchange: ListExchange, ratio: float, shard: int) -> Sent:
    situations = exchange.situations
    rows, hosts, ratios = find_hosts(situations, shard, situations.shard(shard), ratio)
    return exchange.halos.send(hosts, halo=situations.nodes_of(shard)[rows], ratios=ratios)


def _search(
    exchange: ListExchange,
    count: int,
    tree: TreeTrial,
    seed: int,
    most_halo_nodes: int,
    job: tuple[int, Received],
) -> tuple[str, Sent]:
    shard, halo = job
    situations = exchange.situations
    nodes = situations.nodes_of(shard)
    if halo:
        closest = halo.gather("ratios").argsort(kind="stable")[:most_halo_nodes]
        nodes = np.sort(np.concatenate([nodes, halo.gather("halo")[closest]]))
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
    first, last = nodes.searchsorted(situations.offsets[shard : shard + 2])
    visitors = np.r_[:first, last : len(nodes)]
    return exchange.keep(nearest[first:last]), exchange.send_home(nodes[visitors], nearest[visitors])
