from collections import Counter
from pathlib import Path

from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.roles import resolve_roles
from dpipe.ingest.write import write_batch
from dpipe.settings import Columns
from dpipe.space.encoder import Encoder
from dpipe.synthetic import write_demo_tables
from dpipe_storage.store import Store
from tests.tables import source_of


def test_the_demo_is_shaped_like_the_papers_base(tmp_path):
    tables = write_demo_tables(tmp_path / "tables")
    store = Store.create(tmp_path / "store")
    batch = write_batch(store, source_of(tables.base))
    roles = resolve_roles(source_of(tables.base).columns, Columns(tables.action, schema_file=tables.schema))
    schema, warnings = infer_schema(store, [batch], roles)
    assert (batch.rows, sum(map(len, source_of(tables.held_out).pieces()))) == (16_383, 5_899)
    assert Counter(f.kind for f in schema.features) == {"flag": 9, "ordered": 7, "word": 4, "number": 14}
    assert [len(part.values) for part in schema.parts[-2:]] == [3, 6] and len(schema.parts) == 8
    assert not warnings
    assert Encoder(schema).encode_one(tables.situation)[1] == ()


def test_the_seed_settles_the_tables(tmp_path):
    first, again, other = (
        Path(write_demo_tables(tmp_path, seed, (50, 5)).base).read_bytes() for seed in (1, 1, 2)
    )
    assert first == again != other
