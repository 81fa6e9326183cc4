from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest

from dpipe.ingest.blocks import read_stored
from dpipe.ingest.encode import encode_labels, encode_table
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.roles import resolve_roles
from dpipe.ingest.schema.suspects import find_suspects
from dpipe.ingest.write import write_batch
from dpipe.settings import Columns
from dpipe.space.encoder import Encoder
from dpipe.space.points import Points
from dpipe.space.schema import Schema
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.store import Store
from tests.tables import source_of


@dataclass
class Ingested:
    store: Store
    batches: list[Batch]
    schema: Schema
    warnings: list[str]

    @property
    def encoder(self):
        return Encoder(self.schema)

    @property
    def kinds(self):
        return {feature.name: feature.kind for feature in self.schema.features}

    def pieces(self):
        return read_stored(self.store, self.batches, 0, sum(batch.rows for batch in self.batches))

    def points(self):
        return Points.join([encode_table(self.encoder, piece).points for piece in self.pieces()])

    def labels(self, name):
        return np.concatenate([getattr(encode_labels(self.encoder, piece), name) for piece in self.pieces()])

    def suspects(self):
        return find_suspects(self.store, Contents(tuple(self.batches)), self.schema)

    def rows(self):
        experiences = Experiences(self.store, self.batches)
        return experiences.take(np.arange(len(experiences)))


@pytest.fixture
def ingest(tmp_path):
    """Store some tables and find their schema. A table or a schema given as text is written to a file."""
    numbers = count()

    def run(*tables, action=("act",), schema=None, previous=None, **roles):
        folder = tmp_path / f"run{next(numbers)}"
        store = Store.create(folder / "store")

        def saved(name, text):
            (folder / name).write_text(text, "utf-8", newline="")
            return folder / name

        sources = [saved(f"t{i}.csv", t) if isinstance(t, str) else t for i, t in enumerate(tables)]
        schema_file = saved("schema.toml", schema) if schema else None
        resolved = resolve_roles(
            source_of(sources[0]).columns, Columns(action, schema_file=schema_file, **roles), previous
        )
        batches = [write_batch(store, source_of(source)) for source in sources]
        return Ingested(store, batches, *infer_schema(store, batches, resolved))

    return run
