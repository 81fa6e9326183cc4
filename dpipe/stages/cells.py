"""The cells stage: from experiences in the order they came to nodes in spatial order."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpipe.errors import InputError
from dpipe.query.geometry import Layout
from dpipe.query.situations import Situations
from dpipe.rounds.votes import Values
from dpipe.selection.split import FOLDS, STRETCHES, fold_edges
from dpipe.space.cells import find_centres, sketch_width
from dpipe.space.encoder import Encoder
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Schema
from dpipe.stages.blocks import Placement, Survey, encode_block, route_block
from dpipe.stages.recall import size_scan
from dpipe.stages.run import Run
from dpipe.stages.shards import Shard, ShardWriter
from dpipe.stages.shuffle import Sent, deliver
from storage.arrays import create_array, write_array, write_chunk
from storage.batches import Batch
from storage.layout import Nodes, Shards
from storage.mapped import map_chunk
from storage.store import Store
from storage.tables import Member

SAMPLE_BYTES = 16 << 20
MOST_SAMPLE_ROWS = 50_000
LEAST_SAMPLE_ROWS_PER_SHARD = 64


def build_cells(
    run: Run, batches: Sequence[Batch], schema: Schema, folder: str, placement: Placement | None = None
) -> Layout:
    """In the plain distance, unless given a placement."""
    store, seed, scratch = run.store, run.settings.seed, f"{folder}/scratch"
    word_counts = Encoder(schema).word_counts
    total, step = sum(batch.rows for batch in batches), run.plan.block_rows
    blocks = [range(start, min(start + step, total)) for start in range(0, total, step)]

    width = sketch_width(len(schema.features) - len(word_counts), word_counts)
    share = max(
        min(MOST_SAMPLE_ROWS, SAMPLE_BYTES / (4 * width)) / total,
        LEAST_SAMPLE_ROWS_PER_SHARD / run.plan.shard_rows,
    )
    surveys = run.each(
        "encoding", partial(encode_block, store, scratch, batches, schema, seed, share, placement), blocks
    )
    sample = np.concatenate([survey.sample for survey in surveys])
    centres = find_centres(sample, run.plan.shard_rows * len(sample) / total, seed)
    edges, electorates = _fold_edges(surveys, FOLDS), _electorates(surveys)
    stretches = None if schema.time is None else _fold_edges(surveys, FOLDS * STRETCHES)
    costs = surveys[0].word_costs or None

    route = partial(route_block, store, scratch, word_counts, costs, centres, edges, stretches)
    routed = run.each("sorting into shards", route, [survey.folder for survey in surveys])
    for survey in surveys:
        store.remove(survey.folder)
    used = np.flatnonzero(sum(np.diff(block.bounds) for block in routed))
    writer = ShardWriter(
        store, folder, scratch, word_counts, costs, Values.of(schema), electorates, len(edges) + 1, seed
    )
    shards = run.each("laying out cells", writer, filter(None, deliver(routed)))

    offsets = np.cumsum([0, *(shard.cell_sizes.sum() for shard in shards)])
    if offsets[-1] < 2:
        mend = (
            "Weigh more features under [distance], or use --distance euclidean."
            if placement
            else "Give features in which the rows differ."
        )
        raise InputError(f"Every experience has the same situation. {mend}")
    _write_index(store, folder, centres[used], shards)
    _write_nodes_of_experiences(run, f"{folder}/node", blocks, routed, used, shards, offsets)
    write_array(store, f"{folder}/fold_edges", edges, ["fold_edge"])
    store.remove(scratch)
    layout = Shards(tuple(shard.folder for shard in shards), tuple(offsets.tolist()))
    labelled = tuple(np.sum([shard.labelled for shard in shards], axis=0).tolist())
    nodes = Nodes(folder, layout, total, labelled, electorates, costs)
    return Layout(nodes, size_scan(run, Situations(store, schema, nodes)))


def _fold_edges(surveys: Sequence[Survey], count: int) -> Floats:
    keys = [survey.split_sample for survey in surveys]
    weights = [
        np.full(len(k), survey.labelled / max(1, len(k))) for k, survey in zip(keys, surveys, strict=True)
    ]
    return fold_edges(np.concatenate(keys), np.concatenate(weights), count)


def _electorates(surveys: Sequence[Survey]) -> tuple[tuple[int, ...], ...]:
    parts: dict[tuple[int, ...], list[int]] = {}
    for part, digests in enumerate(zip(*(survey.known for survey in surveys), strict=True)):
        parts.setdefault(digests, []).append(part)
    return tuple(tuple(group) for group in parts.values())


def _write_index(store: Store, folder: str, centres: Floats, shards: Sequence[Shard]) -> None:
    def write(name: str, values: Floats | Ints, *dimensions: str) -> None:
        write_array(store, f"{folder}/{name}", values, dimensions)

    write("shard_centres", centres, "shard", "sketch")
    write("cell_centres", np.concatenate([shard.centres for shard in shards]), "cell", "sketch")
    write("cell_starts", np.concatenate([[0], *(shard.cell_sizes for shard in shards)]).cumsum(), "cell_edge")
    write("cell_voters", np.concatenate([shard.cell_voters for shard in shards]), "cell", "electorate")
    write("action_weights", np.sum([shard.action_weights for shard in shards], axis=0), "fold", "value")
    write("action_firsts", np.min([shard.action_firsts for shard in shards], axis=0), "fold", "value")


def _write_nodes_of_experiences(
    run: Run,
    key: str,
    blocks: Sequence[range],
    routed: Sequence[Sent],
    used: Ints,
    shards: Sequence[Shard],
    offsets: Ints,
) -> None:
    create_array(run.store, key, [blocks[-1].stop], np.int32, ["experience"], chunk_rows=len(blocks[0]))
    sizes = np.array([np.diff(block.bounds)[used] for block in routed])
    ends = sizes.cumsum(axis=0)
    task = partial(_write_block_nodes, run.store, key, [shard.arrivals for shard in shards], offsets)
    run.each(
        "numbering nodes",
        task,
        [(i, routed[i].folder, ends[i] - sizes[i], ends[i]) for i in range(len(blocks))],
    )


def _write_block_nodes(
    store: Store, key: str, arrivals: Sequence[str], offsets: Ints, block: tuple[int, str, Ints, Ints]
) -> None:
    index, folder, starts, stops = block
    shards = np.flatnonzero(stops > starts).tolist()
    nodes = np.concatenate([map_chunk(store, arrivals[s])[starts[s] : stops[s]] + offsets[s] for s in shards])
    experiences = map_chunk(store, f"{folder}/members")[:, Member.EXPERIENCE]
    write_chunk(store, key, index, nodes[experiences.argsort()].astype(np.int32))
