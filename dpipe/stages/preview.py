"""The plan of a fit, from the first rows of its tables, before anything is started or written."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dpipe.cluster.forecast import stage_seconds
from dpipe.cluster.plan import Shape, is_small, make_plan, parse_size, project
from dpipe.errors import InputError
from dpipe.ingest.columns import notations_of, read_moments, read_numbers
from dpipe.ingest.profiles.profile import Profiler
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.kinds import find_features
from dpipe.ingest.schema.parts import check_count
from dpipe.ingest.schema.typed import TableColumn
from dpipe.ingest.sources.source import FRAME, Source, estimate_rows
from dpipe.ingest.tasks import Each, in_turn, visit_sources
from dpipe.living.ingest import check_request
from dpipe.settings import Columns, Settings
from dpipe.space.schema import Roles
from dpipe.space.times.dates import ASPECTS
from dpipe.version.record import served_version
from dpipe_storage.experiences.contents import PLAIN
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store

PROFILED_ROWS = 200
NO_LIMIT = "none"


@dataclass(frozen=True)
class TableEstimate:
    row_bytes: int
    # How many distinct words the first rows have, for each column that holds neither numbers nor dates.
    words: dict[str, int]
    dates: set[str]
    widths: dict[str, int]  # of the texts and vectors, in columns of a point
    values: int = 2  # the most that a part of the action has in the first rows
    distinct: float = 1.0  # the share of those rows that differ in their features


def estimate(source: Source, roles: Roles) -> TableEstimate:
    first = source.first_piece()
    if first is None:
        return TableEstimate(0, {}, set(), {})
    words = {}
    dates = set()
    notations = notations_of(first)
    for name, column in zip(first.column_names, first.columns, strict=True):
        notation = notations.get(name, PLAIN)
        if (is_text := read_numbers(column, notation)[1]).any():
            words[name] = len(pc.unique(column))
            dates |= set() if read_moments(column[:100], notation)[1].any() else {name}
            # A slip among numbers is better named by the fit, with its row.
            if name in roles.action and name not in roles.bins and is_text.mean() > 0.01:
                check_count(name, words[name] - 1)
    widths = {name: width for name in words if (width := _width(name, first.column(name), roles)) > 1}
    words = {name: count for name, count in words.items() if name not in dates and name not in widths}
    return TableEstimate(first.nbytes // max(1, len(first)), words, dates, widths, *_variety(first, roles))


def _variety(first: pa.RecordBatch, roles: Roles) -> tuple[int, float]:
    """The most values of a part that is no amount, and the share of distinct situations."""
    flat = {field.name for field in first.schema if not pa.types.is_nested(field.type)}
    counts = [len(pc.unique(first.column(name))) for name in flat.intersection(roles.action)]
    values = max([2, *(count for count in counts if count <= len(first) / 2)])
    features = set(first.column_names).difference(*roles.by_option().values())
    if not (len(first) and features and features <= flat):
        return values, 1.0
    situations = pa.table(first).group_by(list(features), use_threads=False).aggregate([])
    return values, len(situations) / len(first)


def _width(name: str, column: pa.Array, roles: Roles) -> int:
    profiler = Profiler("", 1)
    profiler.update(column[:PROFILED_ROWS])
    with suppress(InputError):  # the fit names the fault, with its table and row
        found = find_features(name, [TableColumn("", profiler.finish(), PLAIN)], roles).features
        return max((feature.width for feature in found), default=1)
    return 1


@dataclass(frozen=True)
class _Expected:
    shape: Shape
    table_bytes: int
    unread_texts: int  # rows that a sentence model has yet to read


def _expect(location: str, sources: Sequence[Source], columns: Columns, each: Each | None) -> _Expected:
    """Without `each` no row is read, so every column counts as a number."""
    request = check_request(location, sources, columns)
    store = Store.at(location)
    roles = request.roles
    contents = request.state.contents
    held = contents.batches
    retired = read_retired(store, contents.retirements)
    # A table with a stored name is most often that table again, which adds few rows or none.
    names = {table.name for table in tables_of(store, held)} - {FRAME}
    new = [source for source in request.sources if source.name not in names]
    first = TableEstimate(0, {}, set(), {})
    if new and each:
        (first,) = visit_sources(
            each, "looking at the first rows", [(new[0], partial(estimate, roles=roles))]
        )
    rows = contents.count + estimate_rows(new)
    if held and each:
        shape = Shape.of(infer_schema(store, held, roles, retired, each)[0], rows)
    else:
        header = (held or request.sources)[0].columns
        features = set(header).difference(*roles.by_option().values())
        words = [count for name, count in first.words.items() if name in features]
        count = len(features) + len(ASPECTS) * len(features & first.dates)
        widths = [width for name, width in first.widths.items() if name in features]
        count += sum(widths) - len(widths)
        shape = Shape.with_words(rows, len(header), count, words, len(roles.action))
        shape = replace(shape, embedded=sum(widths), values=first.values, distinct=first.distinct)
    unread = rows - contents.count + _unfitted(request.state) if roles.text_model else 0
    return _Expected(shape, (rows - contents.count) * first.row_bytes, unread)


def _unfitted(state: State) -> int:
    return state.contents.numbered - (state.fitted(state.served).numbered if state.served else 0)


def fit_is_small(location: str, sources: Sequence[Source], columns: Columns) -> bool:
    """This process reads rows only if the headers and footers leave it open."""
    sources = check_request(location, sources, columns).sources

    def seems_small(each: Each | None) -> bool:
        expected = _expect(location, sources, columns, each)
        # A table that comes again under its name may have grown.
        rows = max(expected.shape.rows, estimate_rows(sources))
        return is_small(replace(expected.shape, rows=rows), expected.unread_texts)

    return seems_small(None) and seems_small(in_turn)


def store_is_small(location: str, asked: Sequence[Source] = ()) -> bool:
    """For a job on the served version, which may also answer the rows of some tables."""
    store = Store.open(location)
    state = read_state(store)
    if (served := served_version(store, state)) is None:
        return False
    rows = sum(source.estimate_rows() for source in asked)
    has_model = any(each.embedding and each.embedding.model for each in served.schema.features)
    stored = max(state.contents.count, served.nodes.experiences)
    return is_small(Shape.of(served.schema, stored + rows), rows + _unfitted(state) if has_model else 0)


def preview(
    location: str,
    sources: Sequence[Source],
    columns: Columns,
    settings: Settings,
    size: tuple[int, int],
    each: Each | None = in_turn,
) -> dict[str, Any]:
    """What `fit --dry-run --json` prints, for a cluster of this size. Refuses what cannot fit.

    Its seconds are those of the forecast's own machine.
    """
    store = Store.at(location)
    expected = _expect(location, sources, columns, each)
    shape = expected.shape
    rows = shape.rows
    plan = make_plan(shape, settings, *size)
    needs = project(shape, settings, plan)
    tables = expected.table_bytes
    free = store.files.free_bytes()
    # Stages that are there already may be this fit's own.
    if (needed := tables + max(0, needs.store - store.size("stages")) + needs.store_scratch) > free:
        raise InputError(
            f"The fit needs about {needed / 1e6:,.0f} MB in {location}, and {free / 1e6:,.0f} MB are free. "
            "Make room, put the store on another disk, or give fewer --epsilons."
        )
    require_disk_limit(store, settings, tables + needs.disk_peak)
    sizes = {name: tables + getattr(needs, name) for name in ("store", "disk_peak", "expected_disk_peak")}
    return {
        "experiences": rows,
        "features": shape.features,
        "workers": plan.workers,
        "shard_rows": plan.shard_rows,
        "shards": max(1, -(-rows // plan.shard_rows)),
        "bytes": {"worker_memory": plan.worker_memory, **asdict(needs), **sizes},
        "seconds": stage_seconds(shape, settings, plan),
    }


def require_disk_limit(store: Store, settings: Settings, added: int) -> None:
    """Refuse a fit whose peak, beside what the store holds, may be over the user's limit."""
    if settings.disk_limit in (None, NO_LIMIT):
        return
    limit = parse_size("--disk-limit", settings.disk_limit)
    # Before a first version, any stages are an earlier attempt's, which this one resumes.
    held = store.size("") - (0 if store.files.names("versions") else store.size("stages"))
    if held + added > limit:
        pruning = f"prune the store, which holds {held / 1e6:,.0f} MB, " if held > limit / 10 else ""
        raise InputError(
            f"The fit may need {math.ceil((held + added) / 1e6):,} MB of disk, and --disk-limit is "
            f"{limit / 1e6:,.0f} MB. Raise it, {pruning}or give fewer --epsilons or --components."
        )
