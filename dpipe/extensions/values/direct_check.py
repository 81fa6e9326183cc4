"""Checking a policy by computing its values on the sampled transitions, without any basis."""

from functools import partial

import numpy as np
from scipy import sparse

from dpipe.cluster.run import Run
from dpipe.errors import FitError, InputError
from dpipe.extensions.values.direct import evaluate_chain
from dpipe.extensions.values.function import Direct
from dpipe.extensions.values.transitions import Transitions, read_moves
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Nodes, Shards
from dpipe_storage.store import Store

# One worker builds the tree, whose powers fill in.
MOST_SITUATIONS = 1500


def check_direct(nodes: Nodes) -> None:
    if nodes.count > MOST_SITUATIONS:
        raise InputError(
            f"--direct handles up to {MOST_SITUATIONS:,} distinct situations, and this version has "
            f"{nodes.count:,}. Leave it out, or round the features so that situations recur."
        )


def evaluate_directly(
    run: Run, transitions: Transitions, found: Shards, discount: float, folder: str
) -> Direct | None:
    """Evaluate the policy that takes the best action in `found`. If that fails, note why and return None."""
    values = found.rows(run.store, "values").between(0, found.offsets[-1])
    count = partial(_count, run.store, values.argmax(axis=1))
    counts, earned = zip(*run.each("counting transitions", count, transitions.shards), strict=True)
    evaluate = partial(
        _evaluate, run.store, sum(counts), np.sum(earned, axis=0), values.max(axis=1), discount
    )
    try:
        return run.each("evaluating on the wavelet tree", evaluate, [folder])[0]
    except (FitError, InputError) as error:
        run.progress.note(f"The policy is kept, but its direct check failed. {error}")
        return None


def _count(store: Store, chosen: Ints, shard: str) -> tuple[sparse.csr_array, Floats]:
    """Count the chosen actions' transitions as node × successor, with endings last, and sum their rewards."""
    moves = read_moves(store, shard)
    size = len(chosen)
    took = moves.actions == chosen[moves.nodes]
    nodes = moves.nodes[took]
    successors = np.where(moves.successors == NO_NODE, size, moves.successors)[took]
    counts = sparse.csr_array((np.ones(len(nodes)), (nodes, successors)), shape=(size, size + 1))
    return counts, np.asarray(np.bincount(nodes, moves.rewards[took], size), np.float64)


def _evaluate(
    store: Store, counts: sparse.csr_array, earned: Floats, estimates: Floats, discount: float, folder: str
) -> Direct:
    visits = counts.sum(axis=1)
    if not (tried := visits > 0).any():
        raise InputError("No transition takes the policy's action. Add more samples.")
    shares = 1 / visits.clip(min=1)
    # Where the policy's action was never tried, the chain stops at the least-squares estimate.
    rewards = np.where(tried, earned * shares, estimates)
    solved = evaluate_chain(sparse.diags_array(shares) @ counts[:, :-1], rewards, discount)
    write_array(store, f"{folder}/direct", solved.values, ["node"])
    return Direct(
        array=f"{folder}/direct",
        mean_value=float(solved.values[tried].mean()),
        gap=float(np.sqrt(np.square(solved.values - estimates)[tried].mean())),
        untried=int((~tried).sum()),
        levels=solved.levels,
        residual=solved.residual,
    )
