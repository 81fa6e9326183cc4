import gzip
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest

from dpipe.errors import InputError
from dpipe.ingest import blocks
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.write import write_batch
from dpipe_storage.store import Store
from tests.tables import source_of


def rows_of(source):
    return [row for piece in source_of(source).pieces() for row in piece.to_pylist()]


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.integers(-800, 800, 60) / 8,
            "count": random.integers(0, 9, 60),
            "open": random.random(60) < 0.5,
            "sky": random.choice(["None", "rain, heavy", 'a "fog"', "naïve"], 60),
            "ward": random.integers(1, 4, 60).astype(float),
            "patient": pd.array(random.integers(1, 20, 60), "Int64"),
            "act": random.choice(["go", "stay"], 60),
        }
    )
    for row, name in enumerate(["size", "sky", "ward", "patient", "act"]):
        frame.loc[row + 1, name] = None
    return frame


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "windows.CSV": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "t.parquet": lambda frame, path: frame.set_axis(frame.index**2).to_parquet(path),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_schema_points_and_labels(ingest, frame, tmp_path, name):
    WRITERS[name](frame, tmp_path / name)
    options = {"group": "patient", "schema": '[kinds]\nward = "word"'}
    expected, found = ingest(frame, **options), ingest(tmp_path / name, **options)
    assert found.kinds == {"size": "number", "count": "number", "open": "flag", "sky": "word", "ward": "word"}
    assert found.schema == expected.schema
    assert found.points().numbers.tobytes() == expected.points().numbers.tobytes()
    assert found.points().codes.tobytes() == expected.points().codes.tobytes()
    for label in ("actions", "groups"):
        assert found.labels(label).tolist() == expected.labels(label).tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "t.csv is empty"),
        ("t.csv", b"\n\n", "t.csv is empty"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", b"a,b", "no rows"),
        ("t.csv", b"a,b\n,\n", "no rows"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5", "line 3 has 2 cells"),
        ("t.csv", b"a,b,c\n1,2,3\nA note\n4,5,6\n", "line 3 has 1 cell "),
        ("t.csv", "a,b\n1,2\n".encode("utf-16"), "--encoding utf-16"),
        pytest.param("t.csv", b"a," * 10_001 + b"\n", "at most 10,000", id="wide"),
        pytest.param(
            "t.jsonl", b'{"a": "' + b"x" * (2 << 20) + b'"}', "row 1, column 'a' is longer", id="cell"
        ),
        ("t.pdf", b"%PDF", "not in a format"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5\n6,7,8\n", "t.csv, line 3 has 2 cells where the header has 3"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5,6,7\n", "line 3 has 4 cells"),
        pytest.param("t.csv", b"a,b\n" + b"1,2\n" * 400_000 + b"3\n", "line 400002", id="late"),
        pytest.param("t.csv", b"a,b\n1," + b"x" * (3 << 20) + b"\n", "longer than 1 MB", id="long"),
        ("t.csv", b'a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is never closed"),
        ("t.csv", b"a,b\n1,caf\xe9\n", "UTF-8"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-12], "cannot be read"),
        ("t.parquet", b"a,b\n1,2\n", "t.parquet cannot be read"),
        ("t.jsonl", b'{"a": 1}\n{"a": \n{"a": 3}\n', "t.jsonl cannot be read"),
        ("t.jsonl", b"[1, 2]\n", "one JSON object on each line"),
        ("t.xlsx", b"PK", "cannot be read as a workbook"),
    ],
)
def test_a_bad_file_is_named_and_leaves_nothing_behind(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    store = Store.create(tmp_path / "store")
    with pytest.raises(InputError, match=message):
        write_batch(store, source_of(tmp_path / name))
    assert not list(store.path("").glob("batches/*"))


def test_what_is_no_table_is_refused(tmp_path):
    for source, message in [
        (tmp_path / "no.csv", "no file"),
        (tmp_path, "holds no tables"),
        ([1], "not int"),
        (np.zeros(3), "rows and columns"),
    ]:
        with pytest.raises(InputError, match=message):
            rows_of(source)


def test_an_interrupted_write_leaves_nothing_behind(tmp_path, frame, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("dpipe.ingest.write.write_profiles", interrupt)
    store = Store.create(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write_batch(store, source_of(frame))
    assert not list(store.path("").glob("batches/*"))


@pytest.mark.parametrize(("suffix", "text"), [(".csv", "a\n{}\n"), (".jsonl", '{{"a": "{}"}}\n')])
def test_a_path_is_never_a_pattern(tmp_path, suffix, text):
    folder = tmp_path / "year=2024"
    folder.mkdir()
    stems = ["it's [1]", "it's 1", "it*", "it's ?"]
    for stem in stems:
        (folder / (stem + suffix)).write_text(text.format(stem))
    for stem in stems:
        assert rows_of(folder / (stem + suffix)) == [{"a": stem}]


def test_rows_that_look_like_comments_or_span_lines_are_rows(tmp_path):
    (tmp_path / "t.csv").write_bytes(b'a,b\r\n#1,5" disk\n\n2,"two\nlines"\n')
    assert rows_of(tmp_path / "t.csv") == [{"a": "#1", "b": '5" disk'}, {"a": "2", "b": "two\nlines"}]


def test_json_keys_may_come_late_and_keep_their_text(tmp_path):
    lines = ['{"a": 1, "day": "01/02/2024"}'] * 30_000 + ['{"a": "007", "late": true}']
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    rows = rows_of(tmp_path / "t.jsonl")
    assert rows[0] == {"a": "1", "day": "01/02/2024", "late": None}
    assert rows[-1] == {"a": "007", "day": None, "late": True}


def test_other_types_become_text(tmp_path):
    columns = {
        "day": [date(2024, 1, 31)],
        "moment": [datetime(2024, 1, 31, 14, 30)],
        "price": [Decimal("1.50")],
        "tags": [[1, 2]],
        "big": pa.array([2**63], pa.uint64()),
        "kind": pa.array(["x"]).dictionary_encode(),
        "nothing": [None],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    (row,) = rows_of(tmp_path / "t.parquet")
    assert list(row.values()) == [
        "2024-01-31",
        "2024-01-31 14:30:00",
        1.5,
        "[1, 2]",
        str(2**63),
        "x",
        None,
    ]
    assert rows_of(pd.DataFrame({0: [1, "a", None]})) == [{"0": "1"}, {"0": "a"}, {"0": None}]


def test_pieces_are_bounded_by_cells_and_by_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_CELLS", 1000)
    assert [len(piece) for piece in source_of(pd.DataFrame(np.zeros((25, 100)))).pieces()] == [10, 10, 5]
    monkeypatch.setattr(blocks, "PIECE_BYTES", 1 << 20)
    (tmp_path / "t.csv").write_text("a\n" + ("x" * 100_000 + "\n") * 80)
    sizes = [len(piece) for piece in source_of(tmp_path / "t.csv").pieces()]
    assert sum(sizes) == 80 and max(sizes) < 30


def test_the_digest_follows_the_content_alone(tmp_path, frame):
    (tmp_path / "a.csv").write_bytes(b"a\n1\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"a\n1\n"))
    before = source_of(tmp_path / "a.csv").digest()
    (tmp_path / "a.csv").write_bytes(b"a\n2\n")
    assert source_of(tmp_path / "b.csv.gz").digest() == before != source_of(tmp_path / "a.csv").digest()
    assert source_of(frame).digest() == source_of(frame.copy()).digest()
    changed = [frame, frame.rename(columns={"act": "b"}), frame.replace("go", "og"), frame.assign(size=1.0)]
    assert len({source_of(each).digest() for each in changed}) == 4


def test_encoding_does_not_import_zarr():
    code = (
        "import sys, dpipe.space.encoder, dpipe_storage.experiences.batches;"
        "assert 'pyarrow' not in sys.modules;"
        "import dpipe.ingest.encode; assert 'zarr' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


FRAMES = {
    "polars": polars.from_pandas,
    "lazy polars": lambda frame: polars.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow reader": lambda frame: pa.Table.from_pandas(frame).to_reader(7),
    "dask": lambda frame: dask.dataframe.from_pandas(frame, npartitions=4),
    "records": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_kind_of_frame_gives_the_same_rows(frame, kind):
    assert rows_of(FRAMES[kind](frame)) == rows_of(frame)


def test_an_arrays_columns_are_named_by_their_places():
    array = np.arange(12.0).reshape(4, 3)
    assert rows_of(array) == rows_of(dask.array.from_array(array, chunks=2)) == rows_of(pd.DataFrame(array))


def test_a_folder_or_pattern_gives_its_tables_in_order_with_their_partitions(tmp_path):
    for name in ["year=2024/b.csv", "year=2023/b.csv", "year=2023/~$b.csv", "_SUCCESS", "README.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("a\n1\n")
    for given in (tmp_path, f"{tmp_path}/**/*.csv"):
        sources = gather(given)
        assert [source.name for source in sources] == ["year=2023/b.csv", "year=2024/b.csv"]
        assert [rows_of(source) for source in sources] == [[{"a": "1", "year": y}] for y in ("2023", "2024")]
        assert sources[0].digest() != sources[1].digest()
