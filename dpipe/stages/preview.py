"""The plan of a fit, from the first rows of its tables, before anything is started or written."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dpipe.errors import InputError
from dpipe.ingest.estimate import estimate
from dpipe.ingest.infer import infer_schema
from dpipe.ingest.sources import Source, source_columns, source_name
from dpipe.settings import Columns, Settings
from dpipe.stages.ingest import check_request, state_of
from dpipe.stages.plan import Shape, make_plan, project
from storage.retired import read_retired
from storage.store import Store


def preview(
    location: str, sources: Sequence[Source], columns: Columns, settings: Settings, size: tuple[int, int]
) -> dict[str, Any]:
    """What `fit --dry-run --json` prints, for a cluster of this size. Refuses what cannot fit."""
    roles, store = check_request(location, sources, columns), Store.at(location)
    contents = state_of(location, sources).contents
    held, retired = contents.batches, read_retired(store, contents.retirements)
    names = {batch.name for batch in held} - {"frame"}
    estimates = [estimate(source) for source in sources if source_name(source) not in names]
    rows = contents.count + sum(new.rows for new in estimates)
    if held:
        shape = Shape.of(infer_schema(store, held, roles, retired)[0], rows)
    else:
        header = source_columns(sources[0])
        features = set(header).difference(*roles.by_option().values())
        words = [count for name, count in estimates[0].words.items() if name in features]
        shape = Shape.with_words(rows, len(header), len(features), words, len(roles.action))

    plan = make_plan(shape, settings, *size)
    needs = project(shape, settings, plan)
    tables = sum(new.rows * new.row_bytes for new in estimates)
    free = store.files.free_bytes()
    # Stages that are there already may be this fit's own.
    if (needed := tables + max(0, needs.store - store.size("stages")) + needs.store_scratch) > free:
        raise InputError(
            f"The fit needs about {needed / 1e6:,.0f} MB in {location}, and {free / 1e6:,.0f} MB are free. "
            "Make room, put the store on another disk, or give fewer --epsilons."
        )
    return {
        "experiences": rows,
        "features": shape.features,
        "workers": plan.workers,
        "shard_rows": plan.shard_rows,
        "shards": max(1, -(-rows // plan.shard_rows)),
        "bytes": {"worker_memory": plan.worker_memory, **asdict(needs), "store": tables + needs.store},
    }
