import gzip
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from dpipe.errors import InputError
from dpipe.ingest import blocks
from dpipe.ingest.sources import read_source, source_columns, source_digest
from dpipe.ingest.write import write_batch
from storage.store import Store


def rows_of(source):
    return [row for piece in read_source(source) for row in piece.to_pylist()]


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
        ("t.csv", b"a,b, a\n1,2,3\n", "more than one column called 'a'"),
        ("t.csv", b"1,1,?\n1,2,3\n", "not a header"),
        ("t.csv", b"Report,,\na,b,c\n1,2,3\n", "title"),
        ("t.csv", b"Report\n\na;b;c\n1;2;3\n", "starts with a title"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5\n6,7,8\n", "t.csv, line 3 has 2 cells where the header has 3"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5,6,7\n", "line 3 has 4 cells"),
        pytest.param("t.csv", b"a,b\n" + b"1,2\n" * 400_000 + b"3\n", "line 400002", id="late"),
        pytest.param("t.csv", b"a,b\n1," + b"x" * (3 << 20) + b"\n", "longer than 1 MB", id="long"),
        ("t.csv", b'a,b\n1,x\n2,"y\n3,z\n', "row 2: a quote is never closed"),
        ("t.csv", b"a,b\n1,caf\xe9\n", "UTF-8"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-12], "cannot be read"),
        ("t.parquet", b"a,b\n1,2\n", "t.parquet cannot be read"),
        ("t.jsonl", b'{"a": 1}\n{"a": \n{"a": 3}\n', "t.jsonl cannot be read"),
        ("t.jsonl", b"[1, 2]\n", "one JSON object on each line"),
        ("t.xlsx", b"PK", "Save it as CSV"),
    ],
)
def test_a_bad_file_is_named_and_leaves_nothing_behind(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    store = Store.create(tmp_path / "store")
    with pytest.raises(InputError, match=message):
        write_batch(store, tmp_path / name)
    assert not list(store.path("").glob("batches/*"))


def test_what_is_no_table_is_refused(tmp_path):
    for source, message in [(tmp_path / "no.csv", "no file"), (tmp_path, "folder"), ([1], "not list")]:
        with pytest.raises(InputError, match=message):
            source_columns(source)


def test_an_interrupted_write_leaves_nothing_behind(tmp_path, frame):
    def interrupt(rows):
        raise KeyboardInterrupt

    store = Store.create(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write_batch(store, frame, interrupt)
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
        "1.50",
        "[1, 2]",
        str(2**63),
        "x",
        None,
    ]
    assert rows_of(pd.DataFrame({0: [1, "a", None]})) == [{"0": "1"}, {"0": "a"}, {"0": None}]


def test_pieces_are_bounded_by_cells_and_by_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_CELLS", 1000)
    assert [len(piece) for piece in read_source(pd.DataFrame(np.zeros((25, 100))))] == [10, 10, 5]
    monkeypatch.setattr(blocks, "PIECE_BYTES", 1 << 20)
    (tmp_path / "t.csv").write_text("a\n" + ("x" * 100_000 + "\n") * 80)
    sizes = [len(piece) for piece in read_source(tmp_path / "t.csv")]
    assert sum(sizes) == 80 and max(sizes) < 30


def test_the_digest_follows_the_content_alone(tmp_path, frame):
    (tmp_path / "a.csv").write_bytes(b"a\n1\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"a\n1\n"))
    before = source_digest(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_bytes(b"a\n2\n")
    assert source_digest(tmp_path / "b.csv.gz") == before != source_digest(tmp_path / "a.csv")
    assert source_digest(frame) == source_digest(frame.copy())
    changed = [frame, frame.rename(columns={"act": "b"}), frame.replace("go", "og"), frame.assign(size=1.0)]
    assert len(set(map(source_digest, changed))) == 4


def test_encoding_imports_neither_zarr_nor_duckdb():
    code = (
        "import sys, dpipe.space.encoder, storage.batches; assert 'pyarrow' not in sys.modules;"
        "import dpipe.ingest.encode; assert not {'zarr', 'duckdb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
