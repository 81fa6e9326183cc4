import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpipe.errors import InputError
from dpipe.ingest.columns import hash_words
from dpipe.ingest.encode import encode_labels, encode_table, require_parts
from dpipe.space.encoder import Encoder
from dpipe.space.features.feature import Feature
from dpipe.space.schema import Part, Schema
from dpipe.space.values import as_word

FEATURES = (
    Feature("number", "number", -3.3, 7.1, 0.7),
    Feature("word", "word", words=("a", "", "7", "0.1", "true")),
    Feature("flag", "flag", mean=0.3),
    Feature("ordered", "ordered", 0, 2, 0.9, ("None", "1", "a")),
)
ENCODER = Encoder(Schema(FEATURES, (Part("act", ("go", "7"), 1.0),), id="id", time="when"))

AWKWARD = [
    "",
    " ",
    "a",
    " a",
    "7",
    "7.0",
    "007",
    "0.1",
    "True",
    "YES",
    "None",
    "NA",
    "nan",
    "+NaN",
    "-inf",
    "1_0",
]
TEXT = (
    st.sampled_from(AWKWARD)
    | st.floats().map(repr)
    | st.floats().map(" {:.3E}\t".format)
    | st.text("0123456789.e-+ ,٣", max_size=5)
    | st.text(max_size=3)
)
CELLS = {
    pa.string(): TEXT,
    pa.large_string(): st.floats().map(repr),
    pa.float64(): st.floats() | st.sampled_from([0.1, 1.0, 7.0]),
    pa.float32(): (st.floats(width=32) | st.sampled_from([0.1, 7.0])).map(np.float32),
    pa.int64(): st.integers(-(2**63), 2**63 - 1) | st.integers(0, 7),
    pa.bool_(): st.booleans(),
}
COLUMNS = st.sampled_from(list(CELLS)).flatmap(
    lambda kind: st.tuples(st.just(kind), st.lists(st.none() | CELLS[kind], min_size=1, max_size=6))
)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(COLUMNS, st.sampled_from(FEATURES))
def test_a_table_is_encoded_exactly_as_its_rows_are(column, feature):
    kind, cells = column
    encoder = Encoder(Schema((feature,), ()))
    table = pa.table({feature.name: pa.array(cells, kind)})
    try:
        rows = [encoder.encode_one({feature.name: cell}) for cell in cells]
    except InputError:
        with pytest.raises(InputError):
            encode_table(encoder, table)
        return
    encoded = encode_table(encoder, table)
    assert np.isfinite(encoded.points.numbers).all()
    assert encoded.points.numbers.tobytes() == b"".join(points.numbers.tobytes() for points, _ in rows)
    assert encoded.points.codes.tobytes() == b"".join(points.codes.tobytes() for points, _ in rows)
    assert encoded.unused[:, 0].tolist() == [bool(unused) for _, unused in rows]


@settings(derandomize=True, deadline=None, database=None)
@given(COLUMNS, COLUMNS)
def test_hashes_agree_exactly_where_words_do(one, other):
    words = [as_word(cell) for _, cells in (one, other) for cell in cells]
    hashes = [h for kind, cells in (one, other) for h in hash_words(pa.array(cells, kind)).tolist()]
    assert len(set(words)) == len(set(hashes)) == len(set(zip(words, hashes, strict=True)))
    assert [value == 0 for value in hashes] == [word == "" for word in words]


def test_unused_features_are_in_the_schemas_order_and_other_columns_are_ignored():
    table = pa.table(
        {
            "extra": [[1], [2]],
            "ordered": ["a", "b"],
            "flag": ["y", "n"],
            "word": ["a", "z"],
            "number": [None, 1],
        }
    )
    assert encode_table(ENCODER, table).unused.tolist() == [[1, 0, 0, 0], [0, 1, 0, 1]]
    assert encode_table(ENCODER, table[:0]).points.numbers.shape == (0, 3)


def test_errors_name_the_file_row_and_column():
    table = pa.table({feature.name: ["1", "1,500"] for feature in FEATURES})
    with pytest.raises(InputError, match=r"new\.csv, row 102, column 'number' has '1,500'.*--decimal"):
        encode_table(ENCODER, table, source="new.csv", first_row=101)
    with pytest.raises(InputError, match=r"lacks 'flag'.*Did you mean 'Flag'"):
        encode_table(ENCODER, table.rename_columns({"flag": "Flag"}))
    with pytest.raises(InputError, match="lacks 'act'"):
        require_parts(ENCODER.schema, table.column_names, "new.csv")


def test_labels():
    labels = encode_labels(ENCODER, pa.table({"act": ["7", "7.0", None, "007"], "id": [7.0, 8.0, None, 7.0]}))
    assert labels.actions.ravel().tolist() == [1, 1, -1, -2]
    assert labels.ids.tolist() == hash_words(pa.array(["7", "8", "", " 7.0"])).tolist()
    assert labels.groups is None and labels.times is None


def test_times_order_rows_across_zones():
    def times(*cells):
        return encode_labels(ENCODER, pa.table({"act": ["go"] * len(cells), "when": cells})).times

    assert times("1970-01-02", "1970-01-01T02:00:00+01:00", "1970-01-01 00:01").tolist() == [86400, 3600, 60]
    assert times("10", "9").tolist() == [10, 9]
    with pytest.raises(InputError, match="Row 2, column 'when' has '2024-13-01'"):
        times("2024-12-01", "2024-13-01")
