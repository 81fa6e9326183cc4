"""The command that shows how tables are read."""

import json
from typing import Annotated

from typer import Argument, Typer

from dpipe.settings import Columns, Reading
from dpipe_app.cli import options
from dpipe_app.cli.running import note

app = Typer()


@app.command("schema")
def show_schema(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Tables: files, folders or patterns.")],
    action: options.Action = None,
    ignore: options.Ignore = None,
    id: options.Id = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    time: options.Time = None,
    weight: options.Weight = None,
    missing: options.Missing = None,
    schema: options.SchemaFile = None,
    encoding: options.Encoding = Reading.encoding,
    sheet: options.Sheet = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the schema that a fit would use, as TOML to edit and give to --schema."""
    from dpipe.ingest.schema.survey import survey
    from dpipe.ingest.sources.gather import gather

    columns = Columns(
        options.names(action),
        options.names(ignore),
        id,
        group,
        time,
        schema,
        weight,
        options.names(missing),
        no_group,
    )
    found = survey(
        gather(files, Reading(encoding, sheet, header, separator, decimal, dates), columns.action),
        columns,
        note,
    )
    print(json.dumps(found) if as_json else found["toml"].rstrip())
