import msgspec
import numpy as np
import pandas as pd
import pytest

from dpipe.ingest import blocks
from dpipe.ingest.blocks import read_stored
from dpipe.ingest.write import write_batch
from dpipe_storage.experiences import batch_layout, batch_writer, batches
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.store import Store, StoreError
from tests.tables import source_of

ROWS = [
    {
        "text": None if row % 7 == 0 else " é☃"[: row % 3 + 1] * (row % 11) + str(row),
        "int": None if row % 5 == 0 else 2**60 + row,
        "float": None if row % 4 == 0 else row / 7,
        "single": row / 10,
        "bool": None if row % 6 == 0 else row % 2 == 0,
    }
    for row in range(330)
]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Three batches, in blocks, chunks and pieces so small that every boundary is crossed."""
    monkeypatch.setattr(batches, "MOST_BLOCK_ROWS", 16)
    for module in (batch_layout, batch_writer):
        monkeypatch.setattr(module, "TEXT_CHUNK_BYTES", 500)
    monkeypatch.setattr(blocks, "PIECE_CELLS", 200)
    frame = pd.DataFrame(ROWS, dtype=object).astype({"single": "float32"})
    store = Store.create(tmp_path)
    return store, [write_batch(store, source_of(part)) for part in (frame[:297], frame[297:298], frame[298:])]


def test_scattered_rows_read_back_as_they_came(stored):
    store, written = stored
    experiences = Experiences(store, msgspec.json.decode(msgspec.json.encode(written), type=list[Batch]))
    wanted = np.random.default_rng(0).permutation([*range(330), 5, 5])
    assert repr(experiences.take(wanted)) == repr([ROWS[row] for row in wanted])
    assert experiences.take(wanted[:0]) == []
    assert experiences.source(np.array([0, 296, 297, 329]))[1].tolist() == [1, 297, 1, 32]
    with pytest.raises(IndexError):
        experiences.take(np.array([-1]))


def test_any_range_reads_back(stored):
    for start, stop in [(0, 330), (15, 17), (16, 32), (31, 200), (296, 299), (329, 400), (40, 40)]:
        found = [row for piece in read_stored(*stored, start, stop) for row in piece.to_pylist()]
        assert found == [row | {"single": float(np.float32(row["single"]))} for row in ROWS[start:stop]]


@pytest.mark.parametrize("value", [0.0, None, "a"])
def test_a_batch_of_only_floats_or_nulls_or_text(tmp_path, monkeypatch, value):
    monkeypatch.setattr(batches, "MOST_BLOCK_ROWS", 2)
    store = Store.create(tmp_path)
    batch = write_batch(store, source_of(pd.DataFrame({"x": [value] * 21})))
    assert Experiences(store, [batch]).take(np.array([0, 20])) == [{"x": value}] * 2
    assert [row for piece in read_stored(store, [batch], 0, 21) for row in piece["x"].to_pylist()] == [
        value
    ] * 21


def test_a_flipped_bit_or_a_lost_chunk_is_an_error(stored):
    store, written = stored
    chunk = store.path(f"{written[0].folder}/text/c.0")
    data = bytearray(chunk.read_bytes())
    data[20] ^= 1
    chunk.write_bytes(data)
    store.path(f"{written[0].folder}/floats/c.5.0").unlink()
    for row, array in [(0, "text"), (80, "floats")]:
        with pytest.raises(StoreError, match=f"{written[0].folder}/{array}"):
            Experiences(store, written).take(np.array([row]))
