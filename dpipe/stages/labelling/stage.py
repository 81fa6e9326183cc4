"""Suggesting rows to label: most where an answer would change most decisions, and a few at random."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from dpipe.cluster.connection import Cluster
from dpipe.cluster.plan import LARGEST_SHARD
from dpipe.cluster.run import Plan, Run, require_shared
from dpipe.errors import InputError, require_count
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.roles import roles_of
from dpipe.progress import Progress
from dpipe.query.bookmark import Bookmark
from dpipe.query.serving.opening import open_version
from dpipe.query.tables.sheets import sheet_to_label
from dpipe.selection.split import FOLDS
from dpipe.selection.suggestions import representatives
from dpipe.space.points import Ints, Mask
from dpipe.space.schema import FixedFolds
from dpipe.stages.labelling.pool import Pool, sample_block
from dpipe.version.record import Version, read_version
from dpipe.version.situations import Situations
from dpipe_storage.events import Add
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import append, read_state
from dpipe_storage.records import fields_of
from dpipe_storage.state import State
from dpipe_storage.store import Store

MOST_SUGGESTIONS = 2000
RANDOM_SHARE = 0.1
# Of the unlabelled rows, and again of the labelled.
POOL_ROWS = 30_000
POOL_BYTES = 32 << 20
DOUBT_POWER = 3
# The version may be sure and wrong, so a region far from every label is still worth one.
LEAST_DOUBT = 0.02


def check_suggesting(location: str, count: int) -> None:
    require_count(count, MOST_SUGGESTIONS)
    store = Store.open(location)
    state = read_state(store)
    if read_version(store, state)[1].schema.time is not None:
        raise InputError(
            "With --time the latest rows are the test set, and rows that are chosen among them would make "
            "the score wrong. To have rows suggested, fit the table into a new store without --time."
        )
    if not roles_of(state).action:
        raise InputError(
            "The store has no action to label. Add an empty column for it to the table, and name it with "
            "`dpipe fit STORE FILE --action COLUMN`."
        )


def suggest(location: str, count: int, cluster: Cluster, progress: Progress) -> pa.RecordBatch:
    store = Store.open(location)
    state = read_state(store)
    opened = open_version(store, None, keep=False, state=state)
    contents = state.contents
    roles = roles_of(state)
    roles = replace(roles, fixed_folds=roles.fixed_folds or _folds_of(store, opened.version))
    retired = read_retired(store, contents.retirements)
    latest = infer_schema(store, contents.batches, roles, retired)[0]
    # Only its actions are read, so it needs no feature's encoder.
    latest = replace(latest, features=())
    labelled = min((contents.count - part.unknown for part in latest.parts), default=0)
    width = opened.node_index.situations["weighted"].cell_centres.shape[1]
    size = max(min(POOL_ROWS, POOL_BYTES // (4 * width)), 2 * count)
    shares = (size / max(1, contents.count - labelled), size / max(1, labelled))
    run = Run(
        cluster.client(), store, opened.version.settings.seed, Plan(*cluster.size, LARGEST_SHARD), progress
    )
    require_shared(run.client, store)
    task = partial(sample_block, store, Bookmark.of(state), latest, shares)
    pool = Pool.join(
        [
            piece
            for pieces in run.each("sampling rows", task, run.plan.blocks(0, contents.numbered))
            for piece in pieces
        ]
    )
    ((chosen, is_random),) = run.each("choosing rows", partial(_choose, count, run.seed), [pool])
    if len(chosen) < count:
        progress.note(
            f"Only {len(chosen):,} rows are left that are unlabelled and unlike every labelled one."
        )
    if len(chosen):
        append(store, partial(_fix_folds, roles.fixed_folds))
    way = "doubt" if opened.version.evaluation else "coverage"
    return sheet_to_label(opened, roles.action, chosen, np.where(is_random, "random", way).tolist())


def _fix_folds(folds: FixedFolds | None, state: State) -> Add | None:
    roles = roles_of(state)
    return None if roles.fixed_folds else Add((), fields_of(replace(roles, fixed_folds=folds)))


def _folds_of(store: Store, version: Version) -> FixedFolds:
    """The version's own, unless it had too few labels to fill them all."""
    edges = Situations(store, version.schema, version.plain_nodes).index("fold_edges")
    if len(edges) < FOLDS - 1:
        edges = np.arange(1, FOLDS) / FOLDS
    return FixedFolds(tuple(edges.tolist()), version.settings.seed)


def _choose(count: int, seed: int, pool: Pool) -> tuple[Ints, Mask]:
    """The experiences, and which of them are random. Those are spread out, in case a labeller stops early."""
    pool = pool[pool.draws.argsort(kind="stable")]
    known = pool[pool.is_labelled]
    random = pool.experiences[pool.is_test & ~pool.is_labelled]
    candidates = pool[~pool.is_test & ~np.isin(pool.situations, known.situations)]
    _, firsts, copies = np.unique(candidates.situations, return_index=True, return_counts=True)
    candidates = candidates[firsts]
    weights = (candidates.doubts + LEAST_DOUBT) ** DOUBT_POWER * copies.astype(np.float64)
    # Small batches take turns, so that the share holds over all of them.
    labelled = len(known.experiences)
    share = round(RANDOM_SHARE * (labelled + count)) - round(RANDOM_SHARE * labelled)
    wanted = count - min(share, len(random))
    chosen = candidates.experiences[representatives(candidates.vectors, weights, known.vectors, wanted, seed)]
    random = random[: count - len(chosen)]
    places = np.concatenate([(np.arange(len(each)) + 0.5) / max(1, len(each)) for each in (chosen, random)])
    order = places.argsort(kind="stable")
    return np.concatenate([chosen, random])[order], order >= len(chosen)
