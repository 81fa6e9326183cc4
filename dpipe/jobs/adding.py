"""The jobs that store experiences without fitting them."""

from functools import partial

from dpipe.errors import InputError
from dpipe.ingest.sources.gather import gather
from dpipe.jobs.host import Host
from dpipe.living import ingest as ingesting
from dpipe.living.feedback import confirming
from dpipe.results import AddResult, ConfirmResult, IngestResult
from dpipe.settings import Columns, Reading


def ingest(host: Host, store: str, files: object, columns: Columns, reading: Reading | None) -> IngestResult:
    sources = gather(files, reading, columns.action)
    sources = ingesting.check_request(store, sources, columns).sources
    with host.cluster_if_named() as cluster:
        task = partial(ingesting.ingest, store, sources, columns, host.progress, cluster)
        table = host.stages(store).run("ingest", task)
    return {"experiences": table.contents.count}


def add(
    host: Host,
    store: str,
    files: object,
    id: str | None,
    reading: Reading | None,
    *,
    restore: bool = False,
    update: bool = False,
    remove_missing: bool = False,
) -> AddResult:
    if update and remove_missing:
        raise InputError("--update changes single cells and removes no row. Leave --remove-missing out.")
    if update and restore:
        raise InputError("--update changes single cells and --restore stores whole rows. Give one of them.")
    sources = gather(files, reading)
    with host.cluster_if_named() as cluster:
        if update:
            task = partial(ingesting.update, store, sources, id, host.progress, cluster=cluster)
            return host.stages(store).run("add", task)
        task = partial(
            ingesting.add,
            store,
            sources,
            id,
            host.progress,
            restore=restore,
            remove_missing=remove_missing,
            cluster=cluster,
        )
        return host.stages(store).run("add", task)


def confirm(
    host: Host, store: str, files: object, reading: Reading | None, *, restore: bool = False
) -> ConfirmResult:
    sources = gather(files, reading)
    return host.stages(store).run(
        "confirm", lambda: confirming.confirm(store, sources, host.progress, restore=restore)
    )
