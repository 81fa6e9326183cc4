"""The commands that look after a store: rollback, prune, verify and export."""

import json
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from dpipe.settings import GRACE_MINUTES, KEPT_VERSIONS, REPLAY_DAYS
from dpipe_app.cli.options import AsJson, Replay, Store
from dpipe_app.cli.statuses import DAMAGED

app = Typer()


@app.command()
def rollback(
    store: Store,
    version: Annotated[int | None, Argument(help="Default: the last one served before this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Serve another version until new rows are fitted. Later rows still vote: `withdraw` stops them."""
    from dpipe.living import upkeep

    done = upkeep.rollback(store, version)
    change = "already" if done["version"] == done["replaced"] else f"in place of {done['replaced']}"
    print(json.dumps(done) if as_json else f"Version {done['version']} is served, {change}.")


@app.command()
def prune(
    store: Store,
    keep: Annotated[int, Option(help="How many versions to keep, besides the served one.")] = KEPT_VERSIONS,
    grace: Annotated[
        float, Option(help="Minutes for which a replaced version's files stay, for readers.")
    ] = GRACE_MINUTES,
    keep_records: Annotated[
        float | None,
        Option(metavar="DAYS", help="Delete recorded decisions that are older. The default keeps them all."),
    ] = None,
    replay: Replay = REPLAY_DAYS,
    as_json: AsJson = False,
) -> None:
    """Delete old versions, what failed runs have left, and withdrawn rows that no kept version has used."""
    from dpipe.living import upkeep
    from dpipe_app.cli.changes import summarise_pruned

    pruned = upkeep.prune(store, keep, grace, keep_records, replay)
    print(json.dumps(pruned) if as_json else summarise_pruned(pruned))


@app.command()
def verify(
    store: Store,
    mend: Annotated[
        bool, Option("--mend", help="First repair what needs no backup, and prune damaged unserved versions.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read every file, name any that is missing or damaged, and say how to mend it."""
    from dpipe.living.mend import mend as mend_store
    from dpipe.living.verify import verify as verify_store
    from dpipe_app.cli.changes import summarise_verified

    found = mend_store(store) if mend else verify_store(store)
    print(json.dumps(found) if as_json else summarise_verified(found))
    if not found["sound"]:
        raise Exit(DAMAGED)


@app.command()
def export(
    store: Store,
    output: Annotated[str, Argument(metavar="FILE", help="The file to write, ending in .parquet or .csv.")],
    map: Annotated[bool, Option("--map", help="Write a map's coordinates instead.")] = False,
    epsilon: Annotated[float | None, Option(help="The map's ε. Default: the widest.")] = None,
    level: Annotated[int | None, Option(help="The map's level. Default: 1.")] = None,
    raw: Annotated[bool, Option("--raw", help="Do not lay the map's pieces side by side.")] = False,
    version: Annotated[int | None, Option(help="Default: the served map, or all the experiences.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the experiences, or a map, to a file."""
    from dpipe.living.export import experiences_of, map_of, write_table
    from dpipe_app.progress import show_progress

    if map or raw or epsilon is not None or level is not None:
        pieces = map_of(store, version, epsilon, 1 if level is None else level, raw=raw)
    else:
        pieces = experiences_of(store, version)
    with show_progress() as progress:
        rows = write_table(pieces, output, progress)
    print(json.dumps({"rows": rows}) if as_json else f"Wrote {rows:,} rows to {output}.")
