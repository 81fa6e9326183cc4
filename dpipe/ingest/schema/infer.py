"""The schema of a store's batches, from their profiles alone."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpipe.errors import InputError
from dpipe.ingest.faults import Faults
from dpipe.ingest.notation import agreed
from dpipe.ingest.profiles.profile import Profile, empty_profile, merge
from dpipe.ingest.schema.kinds import ColumnKind, find_features
from dpipe.ingest.schema.naming import written_in_first
from dpipe.ingest.schema.parts import find_part
from dpipe.ingest.schema.profiled_column import check_dates
from dpipe.ingest.schema.stored_columns import read_columns
from dpipe.ingest.schema.typed import TableColumn, require_readable
from dpipe.ingest.sources.source import UNNAMED
from dpipe.ingest.tasks import Each, in_turn
from dpipe.messages import listed, suggestion
from dpipe.space.features.feature import LARGEST_SHARE, Feature
from dpipe.space.numbers import as_flag
from dpipe.space.schema import Part, Roles, Schema
from dpipe.space.values import MISSING, TIME_RULE, WEIGHT_RULE
from dpipe_storage.experiences.contents import PLAIN, Batch
from dpipe_storage.experiences.retired import NOBODY, Retired
from dpipe_storage.store import Store


def infer_schema(
    store: Store, batches: Sequence[Batch], roles: Roles, retired: Retired = NOBODY, each: Each = in_turn
) -> tuple[Schema, list[str]]:
    """The schema, and what the user should be warned of. Every batch needs the first one's columns."""
    rows = sum(batch.rows for batch in batches) - len(retired)
    if rows < 2:
        held = f"{batches[0].name} has only one row" if batches else "There are no rows"
        raise InputError(f"{held}. A fit needs at least two experiences, and is of use with a few dozen.")
    columns = list(dict.fromkeys(name for batch in batches for name in batch.columns))
    named = [name for names in roles.by_option().values() for name in names]
    needed = dict.fromkeys([*required_columns(batches), *named])
    # Tables from before the action's columns first came have no known action.
    unseen = set(roles.action)
    for batch in batches:
        unseen.difference_update(batch.columns)
        excused = {*roles.ignore, *(roles.action if batch.reinstated else unseen)}
        required = [name for name in needed if name not in excused]
        require_columns(batch.name, batch.columns, required)
    stored = read_columns(store, batches, roles, retired, each)
    later = [name for name in roles.later_columns if name in stored and name not in needed]

    def by_table(name: str) -> list[TableColumn]:
        for column in stored.get(name, ()):
            require_readable(name, column.table, column.notation)
        return stored.get(name, [])

    features: list[Feature] = []
    warnings: list[str] = []
    notations = agreed(batches)
    faults = Faults()
    ignored = {name: "as asked" for name in columns if name in roles.ignore}
    if output := [name for name in written_in_first(batches[0].columns, roles.action) if name in ignored]:
        ignored |= dict.fromkeys(output, "written by dpipe")
        warnings.append(
            f"The features leave out {listed(output)}, since dpipe wrote such columns and they would give "
            "the action away. To use one, give its kind under [kinds] in a --schema file."
        )
    ignored |= {name: "not in every table" for name in columns if name not in needed and name not in later}
    for name in [*needed, *later]:
        with faults.collecting():
            if name == roles.time and roles.kinds.get(name) == "date":
                # The latest rows are held out, so only its cycles can help.
                features += [f for f in find_features(name, by_table(name), roles).features if f.aspect]
            elif name not in named:
                if name in later:
                    finding = _find_later(name, stored[name], roles, rows)
                else:
                    finding = find_features(name, by_table(name), roles)
                features += finding.features
                ignored |= {} if finding.features else {name: finding.left_out}
                warnings.append(finding.warning)
                if any(feature.kind == "number" for feature in finding.features):
                    warnings += _unit_notes(name, by_table(name))
    parts = []
    for name in roles.action:
        with faults.collecting():
            types = [column.type for column in by_table(name)]
            own = [column.profile for column in by_table(name)]
            part, doubts = find_part(name, own, types, roles, notations.get(name, PLAIN))
            parts.append(replace(part, unknown=part.unknown + rows - sum(table.rows for table in own)))
            warnings += doubts
    for role, check in ((roles.time, _check_times), (roles.weight, _check_weights)):
        if role is not None:
            with faults.collecting():
                check(role, merge([column.profile for column in by_table(role)]))
    faults.raise_any()

    if twice := [name for name, count in Counter(f.name for f in features).items() if count > 1]:
        raise InputError(
            f"A date gives the feature {twice[0]!r}, and a column has that name too. Rename the column."
        )
    if not features:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(ignored.items())[:8])
        raise InputError(
            f"No column is left to describe the situation ({reasons}). Add columns that vary, "
            "or keep one by giving its kind under [kinds] in a --schema file."
        )
    if all(feature.weight == 0 for feature in features):
        raise InputError("Every feature has weight 0 under [distance] in --schema. Give one more.")
    if roles.text_model and not any(f.embedding and f.embedding.model for f in features):
        warnings.append("--text-model is not used, since no column is read as text. Name one in --text.")
    awaited = tuple(part.name for part in parts if part.unknown == rows)
    if awaited:
        parts = _without(parts, awaited)
    if awaited and parts:
        warnings.append(
            f"The action's part {listed(awaited)} is empty in every row, so it is not decided yet."
        )
    schema = Schema(
        tuple(features),
        tuple(parts),
        id=roles.id,
        group=roles.group,
        time=roles.time,
        ignored=ignored,
        weight=roles.weight,
        notations=notations,
        episodes=roles.episodes,
        awaited=awaited,
        fixed_folds=roles.fixed_folds,
        optional=tuple(name for name in later if name not in ignored),
        aliases=roles.aliases,
    )
    return schema, [warning for warning in warnings if warning]


def _find_later(name: str, tables: Sequence[TableColumn], roles: Roles, rows: int) -> ColumnKind:
    """A column that came after the first table stops no fit, unless the user has declared it."""
    lacking = rows - sum(table.profile.rows for table in tables)
    empty = [TableColumn("", empty_profile("an earlier table", lacking), PLAIN)] if lacking else []
    try:
        for table in tables:
            require_readable(name, table.table, table.notation)
        return find_features(name, [*tables, *empty], roles)
    except InputError as error:
        if name in roles.kinds or name in roles.ordered:
            raise
        return ColumnKind(left_out="new and unreadable", warning=f"{name!r} is left out. {error}")


def _without(parts: Sequence[Part], names: Sequence[str]) -> list[Part]:
    """The other parts, which share the whole weight."""
    others = [part for part in parts if part.name not in names]
    total = sum(part.weight for part in others)
    return [replace(part, weight=part.weight / total if total else 1 / len(others)) for part in others]


def required_columns(batches: Sequence[Batch]) -> list[str]:
    """The first table's, but for an index or margin that another lacks."""
    return [
        name
        for name in batches[0].columns
        if not name.startswith(UNNAMED) or all(name in batch.columns for batch in batches)
    ]


def require_columns(table: str, columns: Sequence[str], needed: Sequence[str]) -> None:
    present = set(columns)
    if absent := [name for name in needed if name not in present]:
        raise InputError(
            f"{table} lacks {listed(absent)}. Every table needs the columns of the store's first, for a "
            "correction too: leave empty what is not known, or name it in --ignore of `dpipe fit`. If it "
            "was renamed, give `dpipe fit` a --schema file with its new name under [aliases]. "
            + suggestion(absent[0], columns)
        )


def _unit_notes(name: str, columns: Sequence[TableColumn]) -> Iterator[str]:
    units = {column.notation.unit for column in columns} - {""}
    if len(units) > 1:
        raise InputError(f"The tables give {name!r} in {listed(sorted(units))}. Write them all in one unit.")
    if units == {"%"}:
        for column in columns:
            if not column.notation.unit and column.profile.high > LARGEST_SHARE:
                raise InputError(
                    f"{name!r} goes up to {column.profile.high:g} in {column.table}, but another table has "
                    "it in percent, where 12% is 0.12. Write them all on one scale."
                )
        yield f"{name!r} is in percent, so 12% is the number 0.12."


def _check_times(name: str, profile: Profile) -> None:
    """Times are all numbers or all dates."""
    if "day" in profile.text:
        check_dates(name, profile)
    wrong = [cells for shape, cells in profile.text.items() if shape != "date" or profile.numbers]
    if first := next(iter(wrong), profile.missing):
        raise InputError(f"{first.place(name)} has {first.text!r}, but {TIME_RULE}")


def _check_weights(name: str, profile: Profile) -> None:
    if profile.low < 0:
        raise InputError(f"The column {name!r} goes down to {profile.low:g}, but {WEIGHT_RULE}")
    if profile.text and any(
        word.lower() not in MISSING and math.isnan(as_flag(word)) for word in profile.words or ["many"]
    ):
        first = next(iter(profile.text.values()))
        raise InputError(f"{first.place(name)} has {first.text!r}, but {WEIGHT_RULE}")
