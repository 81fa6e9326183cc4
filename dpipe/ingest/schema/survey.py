"""What a fit would make of some tables, without fitting them."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from dpipe.errors import InputError
from dpipe.ingest.formats.table import Note
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.roles import line_up
from dpipe.ingest.schema.schema_file import write_schema
from dpipe.ingest.schema.subjects import require_group
from dpipe.ingest.schema.suspects import find_suspects
from dpipe.ingest.sources.source import Source
from dpipe.ingest.write import write_batches
from dpipe.messages import listed
from dpipe.settings import Columns
from dpipe.shared_folder import SharedFolder
from dpipe.space.schema import Roles
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.store import Store


def survey(sources: Sequence[Source], columns: Columns, note: Note = lambda _: None) -> dict[str, Any]:
    """What `dpipe schema --json` prints. The tables pass through a temporary store, as in a fit."""
    sources, roles = line_up(sources, (), columns, Roles(), is_fit=True)
    with closing(SharedFolder()) as folder:
        store = Store.create(folder.path)
        warnings = list[str]()

        def warn(message: str) -> None:
            warnings.append(message)
            note(message)

        batches = write_batches(store, [(source, "") for source in sources], (), warn)
        schema, doubts = infer_schema(store, batches, roles)
        try:
            require_group(store, Contents(tuple(batches)), schema, roles)
        except InputError as refusal:
            doubts.append(str(refusal))
        for doubt in doubts + find_suspects(store, Contents(tuple(batches)), schema):
            warn(doubt)
    rows = sum(batch.rows for batch in batches)
    heading = f"The schema of {listed([batch.name for batch in batches])}: {rows:,} rows."
    return {
        "rows": rows,
        "action": list(roles.action),
        "features": {feature.name: feature.kind for feature in schema.features},
        "left_out": schema.ignored,
        "warnings": warnings,
        "toml": write_schema(schema, roles, heading, warnings),
    }
