"""The plan of memory and disk: one pure function of the table's shape and the options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from dpipe.cluster.memory import PAUSE_FRACTION, TERMINATE_FRACTION, Needs, spectrum_needs
from dpipe.cluster.run import Plan
from dpipe.errors import InputError
from dpipe.learn.models import MOST_VALUES, MOST_VALUES_WITH_VECTORS
from dpipe.learn.sample import sample_size
from dpipe.learn.trials import MOST_DIRECTIONS
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.selection.candidates import MOST_FIELD_VALUES
from dpipe.settings import Settings
from dpipe.space.cells import OVERSIZE, sketch_width
from dpipe.space.schema import AMOUNT, Schema
from dpipe.spectral.scales import LEVELS, RATIOS
from dpipe.version.search import KEPT_SHARDS_ON_A_WORKER
from dpipe.version.situations import KEPT_SHARDS

LARGEST_SHARD = 65_536
SMALLEST_SHARD = 2048
BLOCK_CELLS = 1 << 21
MOST_EXPERIENCES = (1 << 31) - 1
# A shard's halo is cut to this many times the shard's target size.
MOST_HALO_SHARDS = 2
# Nodes² × features. Up to this, exact search ends before pynndescent has been compiled.
EXACT_WORK = 6e11
# The most rows × parts, rows × features and texts for a sentence model to read, in a job that is small.
SMALL_ACTIONS = 20_000
SMALL_CELLS = 5_000_000
SMALL_TEXTS = 2000
# A worker with its libraries loaded and the tiles that every task works in; and what the decision's compiled
# kernels and pynndescent add.
IDLE_WORKER_BYTES = 400_000_000
KERNEL_BYTES = 25_000_000
TILE_BYTES = 80_000_000
DESCENT_BYTES = 130_000_000
# What growing the trees adds to an idle worker, as measured. Their sample is bounded, and so is this.
LEARNING_BYTES = 280_000_000
LEARNING_BYTES_PER_ROW = 25_000
# The same with a text or a vector, whose encoder and logistic regression take more.
EMBEDDED_LEARNING_BYTES = 450_000_000
EMBEDDED_LEARNING_BYTES_PER_ROW = 60_000
# Boosting on all the rows adds this for each row: each input as a number and as a bin, and each value's
# score and derivatives.
BOOSTED_BYTES_PER_INPUT = 6
BOOSTED_BYTES_PER_VALUE = 24
BOOSTED_BYTES_PER_ROW = 80
# The five guides together, at their largest.
GUIDE_BYTES = 250_000_000
GUIDE_BYTES_PER_ROW = 50_000
BOOSTED_GUIDE_BYTES = 150_000_000
BOOSTED_GUIDE_BYTES_PER_ROW = 2000
# They usually take this for each bit of a row's action, and a quarter of the most for the boosting.
USUAL_GUIDE_BYTES_PER_BIT = 600
# The records, the arrays' descriptions and the scores.
RECORD_BYTES = 1_000_000
LEAST_WORKER_MEMORY = int(IDLE_WORKER_BYTES / PAUSE_FRACTION)


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    features: int  # the columns of a point, of which a text or a vector has many
    sketch: int  # the width of a situation as a vector
    parts: int
    embedded: int = 0  # how many of the features' columns are those of texts and vectors
    values: int = 2  # the most that any part has
    distinct: float = 1.0  # the share of the rows that are expected to be distinct situations

    @classmethod
    def with_words(cls, rows: int, columns: int, features: int, words: Sequence[int], parts: int) -> Self:
        return cls(rows, columns, features, sketch_width(features - len(words), words), parts)

    @classmethod
    def of(cls, schema: Schema, rows: int) -> Self:
        words = [len(feature.words) for feature in schema.features if feature.is_coded]
        parts = len(schema.parts)
        shape = cls.with_words(rows, schema.width + parts + len(schema.ignored), schema.width, words, parts)
        embedded = sum(each.width for each in schema.features if each.embedding)
        values = max((len(part.values) for part in schema.parts if part.kind != AMOUNT), default=1)
        return replace(shape, embedded=embedded, values=values)

    @property
    def nodes(self) -> int:
        return math.ceil(self.distinct * self.rows)

    def neighbors(self, settings: Settings) -> int:
        return max(1, min(settings.neighbors, self.rows - 1))

    def edges(self, settings: Settings) -> int:
        """Joining a node to those that chose it adds about half as many again."""
        return self.rows * min(self.rows - 1, 3 * self.neighbors(settings) // 2 + 1)


@dataclass(frozen=True)
class Projection:
    """The most bytes, for which no two situations are the same; and the bytes of disk to expect."""

    worker_peak: int
    least_worker_memory: int
    store: int  # without the tables themselves
    store_scratch: int  # beside that, while the fit runs
    worker_scratch: int
    disk_peak: int  # of the store and all the scratch files together
    expected_disk_peak: int


@dataclass(frozen=True)
class _Sizes:
    """What the disk depends on, and only the fit will tell."""

    nodes: int
    edges: int
    halo: float  # for each node, the other shards that it visits
    directions: int  # of the guided distance
    guides: int  # bytes
    served: int  # bytes for each node, of a served map's lists or a served field


def searches_exactly(nodes: int, features: int) -> bool:
    return nodes**2 * features <= EXACT_WORK


def is_small(shape: Shape, unread_texts: int) -> bool:
    """Whether one process ends about as soon as workers that must first start."""
    return (
        shape.rows * max(1, shape.parts) <= SMALL_ACTIONS
        and shape.rows * shape.features <= SMALL_CELLS
        and unread_texts <= SMALL_TEXTS
    )


def make_plan(shape: Shape, settings: Settings, workers: int, worker_memory: int) -> Plan:
    """The largest shards that fit, or an error with both numbers."""
    if shape.rows > MOST_EXPERIENCES:
        raise InputError(f"A store holds at most {MOST_EXPERIENCES:,} experiences. Split them among stores.")
    shard_rows = settings.shard_rows or LARGEST_SHARD
    least = settings.shard_rows or SMALLEST_SHARD
    while shard_rows > least and _limit_for(shape, settings, shard_rows) > worker_memory:
        shard_rows //= 2
    if (needed := _limit_for(shape, settings, shard_rows)) > worker_memory:
        what = f"A shard of {min(shard_rows, shape.rows):,} experiences"
        mend = "lower --neighbors" + (" or --shard-rows" if settings.shard_rows else "")
        raise _refusal(what, needed, worker_memory, mend)
    if (needed := _limit_for_learning(shape, settings)) > worker_memory:
        mend = "leave out texts and vectors" if shape.embedded else "use --method paper"
        raise _refusal("Learning the distance", needed, worker_memory, mend)
    needed = _spectrum(shape, settings, workers).worker_memory
    if needed > worker_memory:
        raise _refusal(f"The spectrum of {shape.rows:,} experiences", needed, worker_memory, "add --workers")
    block_rows = min(LARGEST_SHARD, max(256, BLOCK_CELLS // max(shape.columns, shape.sketch)))
    room = int(PAUSE_FRACTION * worker_memory) - _before_boosting(shape, settings, shard_rows)
    boosted = max(0, room // _boosted_row_bytes(shape))
    is_all = boosted >= shape.rows or not _may_boost(shape, settings)
    return Plan(workers, worker_memory, shard_rows, block_rows, None if is_all else boosted)


def project(shape: Shape, settings: Settings, plan: Plan) -> Projection:
    shared, alone = (_spectrum(shape, settings, n) for n in (plan.workers, 1))
    # The solver takes what memory there is, up to a whole basis on one worker.
    resident = alone.worker_memory + alone.scratch_disk
    solver = min(resident, int(PAUSE_FRACTION * plan.worker_memory))
    learning = _learning_peak(shape, settings)
    if boosted := boosted_rows(shape, settings, plan):
        learning = _before_boosting(shape, settings, plan.shard_rows) + boosted * _boosted_row_bytes(shape)
    most, usual = _sizes(shape, settings, plan)
    store, scratch = _disk(shape, settings, most)
    usual_store, usual_scratch = _disk(shape, settings, usual)
    spilled = shared.scratch_at(plan.worker_memory)
    expected = _spectrum(replace(shape, rows=shape.nodes), settings, plan.workers)
    return Projection(
        worker_peak=max(
            _idle_bytes(shape) + _shard_bytes(shape, settings, plan.shard_rows), solver, learning
        ),
        least_worker_memory=max(
            _limit_for(shape, settings, settings.shard_rows or SMALLEST_SHARD),
            shared.worker_memory,
            _limit_for_learning(shape, settings),
        ),
        store=store,
        store_scratch=scratch,
        worker_scratch=spilled,
        disk_peak=store + max(scratch, plan.workers * spilled),
        expected_disk_peak=usual_store
        + max(usual_scratch, plan.workers * expected.usual_scratch_at(plan.worker_memory)),
    )


def boosted_rows(shape: Shape, settings: Settings, plan: Plan) -> int:
    """How many rows the guide may boost on, or 0 if it learns from its sample alone."""
    if not _may_boost(shape, settings):
        return 0
    return shape.rows if plan.boosted_rows is None else plan.boosted_rows


def parse_size(option: str, text: str) -> int:
    from dask.utils import parse_bytes

    try:
        return int(parse_bytes(text))
    except (ValueError, OverflowError):
        raise InputError(f"{option} is {text!r}. Give a size such as 1.5GB.") from None


def _sizes(shape: Shape, settings: Settings, plan: Plan) -> tuple[_Sizes, _Sizes]:
    """Return the sizes at their largest, and as they usually are."""
    rows = shape.rows
    edges = shape.edges(settings)
    most = _Sizes(rows, edges, MOST_HALO_SHARDS, 0, 0, 4 * max(VOTE_SIZES))
    usual = _Sizes(shape.nodes, shape.nodes * shape.neighbors(settings) * 5 // 4, 0.5, 0, 0, 0)
    if settings.method == "paper" or not shape.parts:
        return most, usual
    boosted = min(BOOSTED_GUIDE_BYTES, boosted_rows(shape, settings, plan) * BOOSTED_GUIDE_BYTES_PER_ROW)
    bits = min(rows, sample_size(shape.features, shape.parts)) * math.log2(max(2, shape.values))
    values = shape.parts * shape.values
    return (
        replace(
            most,
            directions=MOST_DIRECTIONS,
            guides=min(GUIDE_BYTES, rows * GUIDE_BYTES_PER_ROW) + boosted,
            served=max(most.served, 4 * min(MOST_FIELD_VALUES, values)),
        ),
        replace(
            usual,
            directions=min(MOST_DIRECTIONS, values),
            guides=int(USUAL_GUIDE_BYTES_PER_BIT * bits) + boosted // 4,
        ),
    )


def _disk(shape: Shape, settings: Settings, sizes: _Sizes) -> tuple[int, int]:
    """The finished stages, and how far their scratch arrays ever exceed what is yet to be written."""
    rows = shape.rows
    nodes = sizes.nodes
    layout = nodes * (4 * shape.features + 32) + rows * (8 * shape.parts + 40)
    learned = 2 * layout + 4 * sizes.directions * nodes + sizes.guides if sizes.directions else 0
    levels = len(settings.levels or LEVELS) if settings.materialize else 0
    one_map = nodes * (8 + 4 * settings.components) + rows * 8 * levels * settings.components
    later = 12 * nodes + 8 * sizes.edges + len(settings.epsilons or RATIOS) * one_map + sizes.served * nodes
    store = RECORD_BYTES + rows * (4 * shape.embedded + 28) + layout + learned + later

    # The last layout's rows lie in two shuffles at once, or in one beside that layout.
    encoded = rows * (4 * (shape.features + sizes.directions + shape.parts) + 60)
    laying_out = encoded + max(0, encoded - layout)
    # Lists with their keys, at home and on visits, and the improved ones; then the lists beside the graph.
    entries = nodes * shape.neighbors(settings)
    searching = max(int((16 + 12 * sizes.halo) * entries), 12 * entries + 8 * sizes.edges)
    return store, max(0, laying_out - later, searching - later)


def _idle_bytes(shape: Shape) -> int:
    descent = 0 if searches_exactly(shape.rows, shape.features) else DESCENT_BYTES
    return IDLE_WORKER_BYTES + KERNEL_BYTES + descent


def _learning_peak(shape: Shape, settings: Settings) -> int:
    idle = IDLE_WORKER_BYTES + KERNEL_BYTES
    if shape.embedded:
        return idle + min(EMBEDDED_LEARNING_BYTES, shape.rows * EMBEDDED_LEARNING_BYTES_PER_ROW)
    if settings.method == "paper":
        return 0
    return idle + min(LEARNING_BYTES, shape.rows * LEARNING_BYTES_PER_ROW)


def _may_boost(shape: Shape, settings: Settings) -> bool:
    """Whether the guide may learn from more rows than its sample."""
    is_guided = settings.method != "paper" and settings.guide and shape.parts > 0
    return is_guided and shape.rows > sample_size(shape.features, shape.parts)


def _before_boosting(shape: Shape, settings: Settings, shard_rows: int) -> int:
    """What a task holds beside the boosted rows. It reads them from one shard at a time."""
    shard = min(shape.rows, int(OVERSIZE * shard_rows)) * (12 * shape.features + 8 * shape.parts + 100)
    return _learning_peak(shape, settings) + shard


def _boosted_row_bytes(shape: Shape) -> int:
    values = min(shape.values, 1 + (MOST_VALUES_WITH_VECTORS if shape.embedded else MOST_VALUES))
    return BOOSTED_BYTES_PER_ROW + BOOSTED_BYTES_PER_INPUT * shape.sketch + BOOSTED_BYTES_PER_VALUE * values


def _limit_for_learning(shape: Shape, settings: Settings) -> int:
    """Its memory is given back when its task ends, so it may pass the share at which a worker pauses."""
    return math.ceil(_learning_peak(shape, settings) / TERMINATE_FRACTION)


def _spectrum(shape: Shape, settings: Settings, workers: int) -> Needs:
    # The other stages' tiles are gone by then.
    idle = _idle_bytes(shape) - TILE_BYTES
    # The label walk has blocks of the same size, which must be in memory.
    may_map = settings.method == "paper" or not shape.parts
    edges = shape.edges(settings)
    return spectrum_needs(shape.rows, edges, settings.components, workers, idle, may_map=may_map)


def _shard_bytes(shape: Shape, settings: Settings, shard_rows: int) -> int:
    """The most that any task on one shard holds."""
    own = min(shape.rows, OVERSIZE * shard_rows)
    neighbors = shape.neighbors(settings)
    with_halo = min(shape.rows, own + MOST_HALO_SHARDS * shard_rows)
    guided = MOST_DIRECTIONS if settings.method != "paper" and settings.guide else 0
    cells = own * (8 * shape.features + 16 * shape.sketch + 24 * guided + 16 * shape.parts + 200)
    descent = with_halo * (8 * shape.features + 8 * shape.sketch + 40 * neighbors + 400)
    # Its own points, and two other shards as they are stored and as trees.
    exact = min(shape.rows, 3 * own) * 12 * shape.features
    join = own * neighbors * 110
    scan = min(shape.rows, KEPT_SHARDS_ON_A_WORKER * shard_rows) * (4 * (shape.features + guided) + 4)
    scan += min(shape.rows, KEPT_SHARDS * shard_rows) * 4
    maps = own * (40 * settings.components + 800)
    return int(max(cells, descent, exact, join, scan, maps))


def _limit_for(shape: Shape, settings: Settings, shard_rows: int) -> int:
    return int((_idle_bytes(shape) + _shard_bytes(shape, settings, shard_rows)) / PAUSE_FRACTION)


def _refusal(what: str, needed: int, limit: int, mend: str) -> InputError:
    return InputError(
        f"{what} needs {needed / 1e6:,.0f} MB on each worker, and the limit is {limit / 1e6:,.0f} MB. "
        f"Raise --memory-limit, or {mend}."
    )
