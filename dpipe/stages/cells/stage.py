"""The cells stage: from experiences in the order they came to nodes in spatial order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.errors import InputError
from dpipe.rounds.votes import Values
from dpipe.selection.split import FOLDS, STRETCHES, fold_edges
from dpipe.space.cells import OVERSIZE, find_centres, sketch_width
from dpipe.space.encoder import Encoder
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Schema
from dpipe.stages.cells.blocks import EncodedBlock, Placement, Router, Shares, encode_block
from dpipe.stages.cells.by_experience import ByExperience
from dpipe.stages.cells.ordering import find_order
from dpipe.stages.cells.shards import Shard, ShardWriter
from dpipe.stages.neighbors.recall import FULL_SCAN_NODES, size_scan
from dpipe.stages.shuffle import Received, Shuffle
from dpipe.version.geometry import Layout
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.layout import Nodes, Order, Shards
from dpipe_storage.store import Store

SAMPLE_BYTES = 16 << 20
MOST_SAMPLE_ROWS = 50_000
LEAST_SAMPLE_ROWS_PER_SHARD = 64
SPLIT_SAMPLE_ROWS = 100_000
# A shard that would grow beyond this many times its target size makes the whole layout start afresh.
OVERGROWN = 1.25 * OVERSIZE


@dataclass(frozen=True)
class PlainCells:
    schema: Schema  # with the codes that the layout has for words and values
    layout: Layout


def build_plain_cells(run: Run, contents: Contents, schema: Schema, folder: str) -> PlainCells:
    schema, order = find_order(run, contents, schema, folder)
    return PlainCells(schema, build_cells(run, contents, schema, order, folder))


def build_cells(
    run: Run,
    contents: Contents,
    schema: Schema,
    order: Order,
    folder: str,
    placement: Placement | None = None,
    earlier: Sequence[Sequence[int]] = (),
) -> Layout:
    """In the plain distance, unless given a placement. No part group spans two `earlier` ones."""
    word_counts = Encoder(schema).word_counts
    total = contents.count
    width = sketch_width(schema.width - len(word_counts), word_counts)
    share = max(
        min(MOST_SAMPLE_ROWS, SAMPLE_BYTES / (4 * width)) / total,
        LEAST_SAMPLE_ROWS_PER_SHARD / run.plan.shard_rows,
    )
    shares = Shares(shards=share, folds=SPLIT_SAMPLE_ROWS / (order.labelled or total))
    surveys = _encode(run, contents, schema, order, folder, placement, 0, shares)
    sample = np.concatenate([survey.sample for survey in surveys])
    sample = sample[np.concatenate([survey.sample_keys for survey in surveys]).argsort()]
    centres = find_centres(sample, run.plan.shard_rows * len(sample) / total, run.seed)
    edges = _folds_of(schema, placement, surveys)
    stretches = None if schema.time is None else _fold_edges(surveys, FOLDS * STRETCHES)
    costs = surveys[0].word_costs or None
    received = _route(run, folder, Router(word_counts, costs, centres, edges, stretches), surveys)
    part_groups = _part_groups(earlier or [range(len(schema.parts))], surveys)
    writer = _writer(run, contents, schema, order, folder, costs, part_groups, edges)
    shards = run.each("laying out cells", writer.afresh, enumerate(received))
    nodes = _join(run, writer, shards, centres, edges, placement)
    return Layout(nodes, size_scan(run, Situations(run.store, schema, nodes)))


def grow_cells(
    run: Run,
    contents: Contents,
    schema: Schema,
    order: Order,
    folder: str,
    placement: Placement,
    layout: Layout,
) -> Layout:
    """An earlier layout with the experiences that have come and gone, in the same shards, cells and folds."""
    earlier = Situations(run.store, schema, layout.nodes)
    edges = placement.edges
    start = len(layout.nodes.of_experiences(run.store))
    centres = earlier.index("shard_centres")
    labelled = order.labelled - sum(layout.nodes.labelled)
    shares = Shares(shards=0, folds=SPLIT_SAMPLE_ROWS / max(1, labelled))
    surveys = _encode(run, contents, schema, order, folder, placement, start, shares)
    costs = layout.nodes.word_costs
    stretches = None
    if schema.time is not None and labelled:
        stretches = _fold_edges(surveys, max(1, FOLDS * STRETCHES * (contents.numbered - start) // start))
    counts = earlier.encoder.word_counts
    received = _route(run, folder, Router(counts, costs, centres, edges, stretches, start), surveys)
    part_groups = _part_groups(layout.nodes.part_groups, surveys)
    added = np.array([len(own) for own in received])
    if ((np.diff(earlier.offsets) + added)[added > 0] > OVERGROWN * run.plan.shard_rows).any():
        return build_cells(run, contents, schema, order, folder, placement, part_groups)
    writer = _writer(run, contents, schema, order, folder, costs, part_groups, edges)
    shards = run.each("growing shards", partial(writer.grown, earlier), enumerate(received))
    nodes = _join(run, writer, shards, centres, edges, placement)
    if nodes.count <= FULL_SCAN_NODES or layout.scan >= layout.nodes.count:
        return Layout(nodes, size_scan(run, Situations(run.store, schema, nodes)))
    return Layout(nodes, layout.scan * nodes.count // layout.nodes.count)


def relabel_cells(
    run: Run,
    contents: Contents,
    schema: Schema,
    order: Order,
    folder: str,
    placement: Placement | None,
    layout: Layout,
) -> Layout:
    """The same situations with other actions. Every node keeps its number, so a graph on them still holds."""
    earlier = Situations(run.store, schema, layout.nodes)
    shares = Shares(shards=0, folds=SPLIT_SAMPLE_ROWS / max(1, order.labelled))
    surveys = _encode(run, contents, schema, order, folder, placement, 0, shares)
    centres = earlier.index("shard_centres")
    edges = _folds_of(schema, placement, surveys)
    stretches = None if schema.time is None else _fold_edges(surveys, FOLDS * STRETCHES)
    costs = layout.nodes.word_costs
    router = Router(earlier.encoder.word_counts, costs, centres, edges, stretches)
    received = _route(run, folder, router, surveys)
    part_groups = _part_groups([range(len(schema.parts))], surveys)
    writer = _writer(run, contents, schema, order, folder, costs, part_groups, edges)
    shards = run.each("relabelling shards", partial(writer.relabelled, earlier), enumerate(received))
    return Layout(_join(run, writer, shards, centres, edges, placement), layout.scan)


def _encode(
    run: Run,
    contents: Contents,
    schema: Schema,
    order: Order,
    folder: str,
    placement: Placement | None,
    start: int,
    shares: Shares,
) -> list[EncodedBlock]:
    """The experiences from `start` on."""
    retired = read_retired(run.store, contents.retirements)
    blocks = run.plan.blocks(start, contents.numbered)
    task = partial(
        encode_block,
        run.store,
        f"{folder}/scratch",
        contents,
        schema,
        run.seed,
        order,
        shares,
        placement,
    )
    return run.each(
        "encoding", task, [rows for rows in blocks if len(retired.standing(rows.start, rows.stop))]
    )


def _route(run: Run, folder: str, router: Router, surveys: Sequence[EncodedBlock]) -> list[Received]:
    shards = router.centres
    shuffle = Shuffle(
        run.store, f"{folder}/scratch/shards", len(shards), run.plan.shard_rows * shards[0].nbytes
    )
    routed = run.each("sorting into shards", partial(router, shuffle), [each.folder for each in surveys])
    run.store.remove(f"{folder}/scratch/encoded")
    return shuffle.deliver(run, routed)


def _writer(
    run: Run,
    contents: Contents,
    schema: Schema,
    order: Order,
    folder: str,
    costs: tuple[float, ...] | None,
    part_groups: Sequence[Sequence[int]],
    edges: Floats,
) -> ShardWriter:
    return ShardWriter(
        store=run.store,
        folder=folder,
        numbering=ByExperience(
            run.store, f"{folder}/node", f"{folder}/scratch", contents.numbered, run.plan.block_rows
        ),
        contents=contents,
        order=order,
        word_counts=Encoder(schema).word_counts,
        word_costs=costs,
        values=Values.of(schema),
        part_groups=part_groups,
        folds=len(edges) + 1,
        seed=run.seed,
    )


def _join(
    run: Run,
    writer: ShardWriter,
    written: Sequence[Shard | None],
    centres: Floats,
    edges: Floats,
    placement: Placement | None,
) -> Nodes:
    """From a shard, or None, for each centre."""
    store = run.store
    folder = writer.folder
    contents = writer.contents
    shards = list(filter(None, written))
    offsets = np.cumsum([0, *(shard.cell_sizes.sum() for shard in shards)]).tolist()
    if offsets[-1] < 2:
        mend = (
            "Weigh more features under [distance], or use --distance euclidean."
            if placement and placement.space != "euclidean"
            else "Give features in which the rows differ."
        )
        raise InputError(f"Every experience has the same situation. {mend}")
    _write_index(store, folder, centres[[shard is not None for shard in written]], shards)
    write_array(store, f"{folder}/fold_edges", edges, ["fold_edge"])
    shifts = np.cumsum([0, *(shard.cell_sizes.sum() if shard else 0 for shard in written)]).tolist()
    writer.numbering.write(run, "numbering nodes", [shard.numbered for shard in shards], shifts)
    store.remove(writer.numbering.scratch)
    return Nodes(
        folder,
        Shards(tuple(shard.folder for shard in shards), tuple(offsets)),
        contents.count,
        tuple(np.sum([shard.labelled for shard in shards], axis=0).tolist()),
        tuple(map(tuple, writer.part_groups)),
        writer.word_costs,
        contents.retirements,
        order=writer.order,
    )


def _folds_of(schema: Schema, placement: Placement | None, surveys: Sequence[EncodedBlock]) -> Floats:
    if placement is not None:
        return placement.edges
    return np.array(schema.fixed_folds.edges) if schema.fixed_folds else _fold_edges(surveys, FOLDS)


def _fold_edges(surveys: Sequence[EncodedBlock], count: int) -> Floats:
    keys = np.concatenate([survey.split_sample for survey in surveys])
    return fold_edges(keys, np.ones(len(keys)), count)


def _part_groups(earlier: Sequence[Sequence[int]], surveys: Sequence[EncodedBlock]) -> list[list[int]]:
    """These groups of parts, split where the surveyed rows don't know them together."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, parts in enumerate(earlier):
        for part in parts:
            groups.setdefault((index, *(survey.known[part] for survey in surveys)), []).append(part)
    return list(groups.values())


def _write_index(store: Store, folder: str, centres: Floats, shards: Sequence[Shard]) -> None:
    def write(name: str, values: Floats | Ints, *dimensions: str) -> None:
        write_array(store, f"{folder}/{name}", values, dimensions)

    write("shard_centres", centres, "shard", "sketch")
    write("cell_centres", np.concatenate([shard.centres for shard in shards]), "cell", "sketch")
    write("cell_starts", np.concatenate([[0], *(shard.cell_sizes for shard in shards)]).cumsum(), "cell_edge")
    write("cell_voters", np.concatenate([shard.cell_voters for shard in shards]), "cell", "electorate")
    write("action_weights", np.sum([shard.action_weights for shard in shards], axis=0), "fold", "value")
    write("action_firsts", np.min([shard.action_firsts for shard in shards], axis=0), "fold", "value")
