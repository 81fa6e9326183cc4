"""The command that shows how tables are read."""

import json
from typing import Annotated

from typer import Argument, Typer

from dpipe.settings import Columns
from dpipe_app.cli.options import AsJson, ReadingOnly, with_options
from dpipe_app.cli.running import note

app = Typer()


@app.command("schema")
@with_options
def show_schema(
    *,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Tables: files, folders or patterns.")],
    columns: Columns,
    reading: ReadingOnly,
    as_json: AsJson = False,
) -> None:
    """Print the schema that a fit would use, as TOML to edit and give to --schema."""
    from dpipe.ingest.schema.survey import survey
    from dpipe.ingest.sources.gather import gather

    found = survey(gather(files, reading, columns.action), columns, note)
    print(json.dumps(found) if as_json else found["toml"].rstrip())
