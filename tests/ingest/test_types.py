"""One value is one point, whatever its type, unit, zone or container."""

import uuid
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from dpipe.errors import InputError
from dpipe.ingest.encode import encode_table
from dpipe.space.points import Points
from tests.tables import source_of

STEPS = np.arange(24) % 6
WORDS = np.array(["oak", "elm", "ash", "fir", "yew", "box"])[STEPS]
LEVELS = ["tin", "bronze", "silver", "gold", "platinum", "diamond"]
SECONDS = pd.Series(pd.to_timedelta(STEPS**6 * 17 - 90, "s"))
NAIVE = pd.Series(pd.Timestamp("2023-01-02 22:30") + pd.to_timedelta(np.arange(24) * 407, "h"))
CHICAGO = NAIVE.dt.tz_localize("America/Chicago")
UNITS = ("s", "ms", "us", "ns")

PANDAS = {
    **{name: (pd.Series(STEPS).astype(name), "number") for name in ("int8", "uint64", "Int16", "UInt8")},
    **{name: (pd.Series(STEPS / 4).astype(name), "number") for name in ("float32", "Float64")},
    **{name: (pd.Series(STEPS > 2).astype(name), "flag") for name in ("bool", "boolean")},
    **{name: (pd.Series(WORDS).astype(name), "word") for name in ("object", "string", "category")},
    **{f"timedelta {unit}": (SECONDS.dt.as_unit(unit), "number") for unit in UNITS},
    "whole days": (pd.Series(pd.to_timedelta(STEPS, "D")), "number"),
    "fractions of seconds": (pd.Series(pd.to_timedelta(STEPS * 1500, "us")), "number"),
    "datetime": (NAIVE, "date"),
    "zoned": (CHICAGO, "date"),
    "fixed zone": (NAIVE.dt.tz_localize("+05:30"), "date"),
    **{f"period {freq}": (NAIVE.dt.to_period(freq), "date") for freq in ("M", "Q", "W", "D", "h")},
    "years": (pd.Series(pd.PeriodIndex(list(map(str, 2001 + STEPS)), freq="Y")), "number"),
    "interval": (pd.Series(pd.arrays.IntervalArray.from_arrays(STEPS * 4, STEPS * 4 + 4)), "ordered"),
    "closed left": (pd.Series(pd.arrays.IntervalArray.from_arrays(STEPS, STEPS + 0.5, "left")), "ordered"),
    "cut": (pd.cut(pd.Series(STEPS * 4), [-np.inf, 2, 9, 15, np.inf]), "ordered"),
    "ordered": (pd.Series(pd.Categorical.from_codes(STEPS, LEVELS, ordered=True)), "ordered"),
    "ordered numbers": (pd.Series(pd.Categorical(STEPS * 3, ordered=True)), "number"),
    "categories of durations": (SECONDS.astype("category"), "number"),
    "categories of zoned times": (CHICAGO.astype("category"), "date"),
    "sparse": (pd.Series(pd.arrays.SparseArray(STEPS / 2)), "number"),
    "dates": (NAIVE.dt.date, "date"),
    "clocks": (NAIVE.dt.time, "date"),
    "decimals": (pd.Series([Decimal(int(step)) / 4 for step in STEPS]), "number"),
    "bytes": (pd.Series([word.encode() for word in WORDS]), "word"),
    "lists": (pd.Series([[int(step), 1] for step in STEPS]), "word"),
}
NOT_IN_PARQUET = {"sparse", "cut"}

INTS, TEXTS, LISTS = STEPS.tolist(), WORDS.tolist(), [[step, 1] for step in STEPS.tolist()]
BYTES = [word.encode() for word in TEXTS]
ARROW = [
    *((pa.array(INTS, f"{sign}int{bits}"), "number") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *((pa.array((STEPS / 4).astype(kind)), "number") for kind in ("f2", "f4", "f8")),
    *(
        (pa.array([Decimal(step) / 4 for step in INTS], kind(6, 2)), "number")
        for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
    (pa.array(STEPS > 2), "flag"),
    (pa.ExtensionArray.from_storage(pa.bool8(), pa.array(STEPS % 2, pa.int8())), "flag"),
    *((pa.array(TEXTS, kind), "word") for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((pa.array(BYTES, k), "word") for k in (pa.binary(), pa.large_binary(), pa.binary(3), pa.binary_view())),
    *((pa.array([date(2024, 1 + s, 3) for s in INTS], k), "date") for k in (pa.date32(), pa.date64())),
    *((pa.array([time(s * 4, 5) for s in INTS], k), "date") for k in (pa.time32("s"), pa.time64("ns"))),
    *((pa.array(CHICAGO.dt.as_unit(unit)), "date") for unit in UNITS),
    *((pa.array(SECONDS.dt.as_unit(unit)), "number") for unit in UNITS),
    (pa.array(TEXTS).dictionary_encode(), "word"),
    (pa.DictionaryArray.from_arrays(INTS, LEVELS, ordered=True), "ordered"),
    (pc.run_end_encode(pa.array(INTS)), "number"),
    *(
        (pa.array(LISTS, kind(pa.int32())), "word")
        for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    ),
    (pa.array(LISTS, pa.list_(pa.int32(), 2)), "word"),
    (pa.array([{"tree": word, "age": 1} for word in TEXTS]), "word"),
    (pa.array([[(word, 1)] for word in TEXTS], pa.map_(pa.string(), pa.int32())), "word"),
    (pa.array([uuid.UUID(int=step).bytes for step in INTS], pa.uuid()), "word"),
    (pa.array([f'{{"a": {step}}}' for step in INTS], pa.json_()), "word"),
    (pa.UnionArray.from_sparse(pa.array([0] * 24, pa.int8()), [pa.array(INTS), pa.array(TEXTS)]), "number"),
]


def table_of(column):
    if isinstance(column, pa.Array):
        return pa.table({"x": column, "act": ["go"] * len(column)})
    return pd.DataFrame({"x": column, "act": "go"})


def points_in(found, given):
    """As a query. Rows of dictionaries are encoded one by one."""
    if isinstance(given, list):
        points, unused = zip(*map(found.encoder.encode_one, given), strict=True)
    else:
        pieces = source_of(given).for_schema(found.schema).pieces()
        encoded = [encode_table(found.encoder, piece) for piece in pieces]
        points, unused = [each.points for each in encoded], [each.unused.any() for each in encoded]
    assert not any(unused)
    return vectors(Points.join(points))


def vectors(points):
    return np.hstack([points.numbers, points.codes])


def assert_same_points(found, *queries):
    expected = vectors(found.points())
    for query in queries:
        np.testing.assert_allclose(points_in(found, query), expected, atol=1e-6, err_msg=str(query)[:200])


@pytest.mark.parametrize("name", PANDAS)
def test_a_pandas_column_is_the_same_in_every_container(ingest, tmp_path, name):
    column, kind = PANDAS[name]
    frame = table_of(column)
    containers = [frame, tmp_path / "t.csv"]
    frame.to_csv(tmp_path / "t.csv", index=False)
    if name not in NOT_IN_PARQUET:
        frame.to_parquet(tmp_path / "t.parquet")
        containers.append(tmp_path / "t.parquet")
    for fitted in containers:
        found = ingest(fitted)
        loses_order = name == "ordered" and fitted is containers[1]
        assert found.kinds["x"] == ("word" if loses_order else kind)
        assert len(np.unique(vectors(found.points()), axis=0)) == column.astype(str).nunique()
        assert_same_points(found, *containers, frame.to_dict("records"), [{"x": cell} for cell in column])


@pytest.mark.parametrize(("column", "kind"), ARROW, ids=[str(column.type) for column, _ in ARROW])
def test_an_arrow_column_is_the_same_in_every_container(ingest, tmp_path, column, kind):
    table = table_of(column)
    found = ingest(table)
    assert found.kinds["x"] == kind
    assert len(np.unique(vectors(found.points()), axis=0)) == len(set(map(str, column.to_pylist())))
    assert_same_points(found, table, table.to_pylist())
    if not (pa.types.is_union(column.type) or pa.types.is_run_end_encoded(column.type)):
        pq.write_table(table, tmp_path / "t.parquet")
        assert_same_points(found, tmp_path / "t.parquet", table.to_pandas())


def test_a_duration_is_its_seconds_in_any_unit_and_a_bare_number_is_refused(ingest):
    found = ingest(table_of(SECONDS), *(table_of(SECONDS.dt.as_unit(unit)) for unit in UNITS))
    assert (found.schema.features[0].low, found.schema.features[0].high) == (-90, 5**6 * 17 - 90)
    found = ingest(table_of(SECONDS))
    assert_same_points(
        found,
        *(table_of(SECONDS.dt.as_unit(unit)) for unit in UNITS),
        pl.from_pandas(table_of(SECONDS)),
        table_of(SECONDS.map(pd.Timedelta.isoformat)),
        [{"x": cell} for cell in SECONDS.to_numpy()],
        [{"x": timedelta(seconds=seconds)} for seconds in SECONDS.dt.total_seconds()],
        [{"x": f"{seconds * 1000:.0f} ms"} for seconds in SECONDS.dt.total_seconds()],
    )
    for bare in ([{"x": 90}], [{"x": 1.5}], table_of([90, 5]), table_of([1.5, 2])):
        with pytest.raises(InputError, match="holds durations"):
            points_in(found, bare)
    for typed in (table_of(SECONDS), [{"x": SECONDS[0]}]):
        with pytest.raises(InputError, match="does not know their unit"):
            points_in(ingest(table_of(STEPS)), typed)


@pytest.mark.parametrize("as_text", [False, True])
def test_an_instant_has_the_hour_and_weekday_of_the_stores_clock_in_any_zone(ingest, as_text):
    found = ingest(table_of(CHICAGO.astype(str) if as_text else CHICAGO))
    local = vectors(ingest(table_of(NAIVE)).points())
    assert vectors(found.points()).tolist() == local.tolist()
    for zone in ("UTC", "Asia/Kolkata", "Australia/Sydney"):
        frame = table_of(CHICAGO.dt.tz_convert(zone))
        assert_same_points(found, frame, frame.astype(str), frame.to_dict("records"), pl.from_pandas(frame))
    assert_same_points(found, table_of(NAIVE))
    later = ingest(table_of(CHICAGO[:12]), table_of(CHICAGO[12:].dt.tz_convert("Asia/Tokyo")))
    assert later.points().numbers[:, 1:].tolist() == local[:, 1:].tolist()


def test_an_instant_is_refused_among_times_without_a_zone_until_theirs_is_named(ingest):
    utc = table_of(CHICAGO.dt.tz_convert("UTC"))
    for query in (utc, utc.to_dict("records")):
        with pytest.raises(InputError, match=r"have no zone.*\[zones\]"):
            points_in(ingest(table_of(NAIVE)), query)
    with pytest.raises(InputError, match=r"have a zone in .* \[zones\]"):
        ingest(table_of(NAIVE), utc)
    assert_same_points(ingest(table_of(NAIVE), schema='[zones]\nx = "America/Chicago"'), utc)
    with pytest.raises(InputError, match="Give a zone such as"):
        ingest(table_of(NAIVE), schema='[zones]\nx = "Chicago"')


def test_categories_keep_their_order_through_later_tables(ingest):
    def ordered(*words):
        return table_of(pd.Categorical(sorted(words), words, ordered=True))

    def order(*tables, **options):
        return ingest(*tables, **options).schema.features[0].words

    assert order(ordered(*LEVELS), table_of(["gold"])) == tuple(LEVELS)
    assert order(ordered(*LEVELS[:4]), ordered(*LEVELS[3:])) == tuple(LEVELS)
    assert order(ordered("high", "low", "medium")) == ("high", "low", "medium")
    enum = pl.DataFrame({"x": pl.Series(sorted(LEVELS), dtype=pl.Enum(LEVELS)), "act": "go"})
    assert order(enum) == order(enum.lazy()) == tuple(LEVELS)
    for later in (ordered("gold", "tin"), ordered("iron", "lead")):
        with pytest.raises(InputError, match="do not agree on one order"):
            order(ordered(*LEVELS), later)
    with pytest.raises(InputError, match="'iron', which is not among"):
        order(ordered(*LEVELS), table_of(["iron"]))


@pytest.mark.parametrize(
    "column",
    [
        STEPS + 1j,
        [object() for _ in STEPS],
        [pd.DateOffset(months=int(step)) for step in STEPS],
        pa.array([(step, 0, 0) for step in INTS], pa.month_day_nano_interval()),
    ],
)
def test_what_cannot_be_compared_is_refused_unless_it_is_ignored(ingest, column):
    table = table_of(column)
    with pytest.raises(InputError, match=r"'x'.*cannot be compared"):
        ingest(table)
    table = table.append_column("y", [INTS]) if isinstance(table, pa.Table) else table.assign(y=STEPS)
    assert ingest(table, ignore=["x"]).kinds == {"y": "number"}
