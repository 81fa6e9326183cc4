"""The profiles of all of a store's tables. Tasks join them, so that no process holds them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from dpipe.ingest.profiles.profile import NUMBER_WORDS_IN_ALL, merge, standing_profiles
from dpipe.ingest.schema.parts import MOST_PART_VALUES
from dpipe.ingest.schema.typed import TableColumn
from dpipe.ingest.tasks import Each
from dpipe.space.features.feature import LARGEST_SHARE
from dpipe.space.schema import Roles
from dpipe_storage.experiences.contents import PLAIN, Batch
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.store import Store

# One task holds the profiles of at most so many batches, with about so many words.
TASK_BATCHES = 16
TASK_WORDS = 1 << 21

_Run = tuple[Sequence[Batch], int, Retired]


def read_columns(
    store: Store, batches: Sequence[Batch], roles: Roles, retired: Retired, each: Each
) -> dict[str, list[TableColumn]]:
    """Return each column as the tables have it, in their order and without their retired rows."""
    columns: dict[str, list[TableColumn]] = {}
    for found in each("finding the schema", partial(_read_run, store, roles), list(_runs(batches, retired))):
        for name, later in found.items():
            own = columns.setdefault(name, [])
            # The first table stays apart, since it settles a column's zone.
            last = [own.pop()] if len(own) > 1 else []
            own += _joined([*last, *later], is_part=name in roles.action)
    return columns


def _runs(batches: Sequence[Batch], retired: Retired) -> Iterator[_Run]:
    """Yield consecutive batches, the number of their first experience, and which of theirs are retired."""
    run: list[Batch] = []
    start = 0
    for index, batch in enumerate(batches):
        run.append(batch)
        words = sum(min(NUMBER_WORDS_IN_ALL, each.rows * len(each.columns)) for each in run)
        if index in (0, len(batches) - 1) or len(run) == TASK_BATCHES or words >= TASK_WORDS:
            stop = start + sum(each.rows for each in run)
            first, last = retired.before(np.array([start, stop]))
            yield run, start, Retired(retired.numbers[first:last])
            run = []
            start = stop


def _read_run(store: Store, roles: Roles, run: _Run) -> dict[str, list[TableColumn]]:
    batches, start, retired = run
    columns: dict[str, list[TableColumn]] = {}
    for batch in batches:
        profiles = standing_profiles(store, batch, start, retired, roles)
        notations = dict(batch.notations)
        for name, kind in zip(batch.columns, batch.types, strict=True):
            column = TableColumn(batch.name, profiles[name], notations.get(name, PLAIN), kind)
            columns.setdefault(name, []).append(column)
        start += batch.rows
    return {name: _joined(own, is_part=name in roles.action) for name, own in columns.items()}


def _joined(columns: Iterable[TableColumn], *, is_part: bool) -> list[TableColumn]:
    """Join the neighbours that no rule of the schema tells apart."""

    def likeness(column: TableColumn) -> object:
        profile = column.profile
        # A category is spelled as the first table that holds it has it.
        if is_part and profile.words is not None and len(profile.words) <= MOST_PART_VALUES + 1:
            return object()
        offsets = {offset for _, offset in profile.offsets}
        return column.notation, column.type, bool(profile.span), offsets, profile.high > LARGEST_SHARE

    runs = (list(run) for _, run in groupby(columns, likeness))
    return [
        replace(run[0], profile=merge([each.profile for each in run])) if run[1:] else run[0] for run in runs
    ]
