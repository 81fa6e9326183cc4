"""Lists of dictionaries, DuckDB's relations and other Arrow streams as tables."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dpipe
from dpipe.ingest.sources.gather import gather
from tests.living import QUICK, numbered, stored


class OnlyAStream:
    """It has nothing but Arrow's interface, and can be read once."""

    def __init__(self, frame):
        self._reader = pa.table(frame).to_reader(max_chunksize=7)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


def connection():
    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})


FORMS = {
    "records": lambda frame: frame.to_dict("records"),
    "relation": lambda frame: connection().from_arrow(pa.table(frame)),
    "stream": OnlyAStream,
}


def read(given):
    (source,) = gather(given)
    return pa.Table.from_batches(source.pieces())


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_cells_of_its_frame(form):
    frame = numbered(20)
    assert read(form(frame)).to_pylist() == read(frame).to_pylist()


def test_records_may_lack_keys_and_whole_numbers_stay_whole():
    records = [{"id": 2**60 + 1, "size": 1}, {"size": "large", "flag": True}]
    assert read(records).to_pydict() == {
        "id": [2**60 + 1, None],
        "size": ["1", "large"],
        "flag": [None, True],
    }


@pytest.mark.parametrize("column", [pd.Series([1]), pl.Series([1]), pa.chunked_array([[1]])], ids=type)
def test_a_stream_of_one_column_is_no_table(column):
    with pytest.raises(dpipe.InputError, match="A table must be"):
        read(column)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_fit_add_evaluate_and_decide_many_take_each_form(form, tmp_path):
    store, past, later, new = tmp_path / "store", numbered(60), numbered(5, 1), numbered(20, 2)
    dpipe.fit(store, form(past), "action", id="key", **QUICK)
    assert dpipe.add(store, form(later))["added"] == 5
    assert stored(store)["key"].tolist() == [*past["key"], *later["key"]]
    assert dpipe.evaluate(store, form(new)) == dpipe.evaluate(store, new)
    base = dpipe.open(store)
    pd.testing.assert_frame_equal(base.decide_many(form(new)), base.decide_many(new))
    assert base.decide_many(form(new[:0])).empty
