"""The memory plan: one pure function of the table's shape and the options, checked before work starts."""

from dataclasses import dataclass

from dpipe.errors import InputError
from dpipe.query.search import KEPT_SHARDS_ON_A_WORKER
from dpipe.settings import Settings
from dpipe.space.cells import OVERSIZE, sketch_width
from dpipe.space.schema import Schema
from dpipe.stages.run import Plan
from dpipe.stages.spectrum import PAUSE_FRACTION, spectrum_needs

LARGEST_SHARD = 65_536
SMALLEST_SHARD = 2048
BLOCK_CELLS = 1 << 22
MOST_EXPERIENCES = (1 << 31) - 1
# A shard's halo is cut to this many times the shard's target size.
MOST_GUESTS = 2
# A worker with its libraries loaded, and the tiles that every task works in.
IDLE_WORKER_BYTES = 480_000_000
LEAST_WORKER_MEMORY = int(IDLE_WORKER_BYTES / PAUSE_FRACTION)


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    features: int
    sketch: int
    parts: int

    @classmethod
    def of(cls, schema: Schema, rows: int) -> "Shape":
        words = [len(feature.words) for feature in schema.features if feature.kind == "word"]
        features, parts = len(schema.features), len(schema.parts)
        return cls(
            rows,
            features + parts + len(schema.ignored),
            features,
            sketch_width(features - len(words), words),
            parts,
        )


def shard_bytes(shape: Shape, settings: Settings, shard_rows: int) -> int:
    """The most that any task on one shard holds."""
    own = min(shape.rows, OVERSIZE * shard_rows)
    with_halo = min(shape.rows, own + MOST_GUESTS * shard_rows)
    neighbors = min(settings.neighbors, shape.rows - 1)
    cells = own * (8 * shape.features + 12 * shape.sketch + 16 * shape.parts + 200)
    search = with_halo * (12 * shape.features + 8 * shape.sketch + 40 * neighbors + 400)
    join = own * neighbors * 110
    scan = min(shape.rows, KEPT_SHARDS_ON_A_WORKER * own) * (4 * shape.features + 4 * shape.parts + 40)
    maps = own * (40 * settings.components + 800)
    return int(max(cells, search, join, scan, maps))


def make_plan(shape: Shape, settings: Settings, workers: int, worker_memory: int) -> Plan:
    if shape.rows > MOST_EXPERIENCES:
        raise InputError(f"A store holds at most {MOST_EXPERIENCES:,} experiences. Split them among stores.")

    def limit_for(shard_rows: int) -> int:
        return int((IDLE_WORKER_BYTES + shard_bytes(shape, settings, shard_rows)) / PAUSE_FRACTION)

    shard_rows = settings.shard_rows or LARGEST_SHARD
    while not settings.shard_rows and shard_rows > SMALLEST_SHARD and limit_for(shard_rows) > worker_memory:
        shard_rows //= 2
    if limit_for(shard_rows) > worker_memory:
        need = f"A shard of {min(shard_rows, shape.rows):,} experiences"
        raise _refusal(need, limit_for(shard_rows), worker_memory, "lower --neighbors or --shard-rows")
    edges = shape.rows * min(shape.rows - 1, 3 * settings.neighbors // 2)
    spectrum = spectrum_needs(shape.rows, edges, settings.components, workers)
    if spectrum.worker_memory > worker_memory:
        need = f"The spectrum of {shape.rows:,} experiences on {workers} workers"
        raise _refusal(need, spectrum.worker_memory, worker_memory, "add workers")
    return Plan(
        workers,
        worker_memory,
        shard_rows,
        min(LARGEST_SHARD, max(256, BLOCK_CELLS // max(shape.columns, shape.sketch))),
    )


def _refusal(what: str, needed: int, limit: int, mend: str) -> InputError:
    return InputError(
        f"{what} needs {needed / 1e6:,.0f} MB on each worker, and the limit is {limit / 1e6:,.0f} MB. "
        f"Raise --memory-limit, or {mend}."
    )
