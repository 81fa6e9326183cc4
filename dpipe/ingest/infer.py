"""The schema of a store's batches, from their profiles alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from dpipe.errors import InputError
from dpipe.ingest.kinds import NEARLY_ALL, declare, find_feature
from dpipe.ingest.names import listed, lookalike_warning
from dpipe.ingest.profile import LEAST_NUMBER_WORDS, Profile, merge, standing_profiles
from dpipe.space.encoder import action_codes
from dpipe.space.schema import Part, Roles, Schema
from dpipe.space.values import MISSING, TIME_RULE, WEIGHT_RULE, ValueType, as_flag, as_word
from storage.contents import Batch, ColumnType
from storage.retired import NOBODY, Retired
from storage.store import Store

MOST_PART_VALUES = LEAST_NUMBER_WORDS
# More distinct fractions than this are measurements, not categories.
MOST_PART_FRACTIONS = 50

_VALUE_TYPES: dict[ColumnType, ValueType] = {
    "text": "text",
    "int": "int",
    "bool": "bool",
    "float32": "float",
    "float64": "float",
}


def infer_schema(
    store: Store, batches: Sequence[Batch], roles: Roles, retired: Retired = NOBODY
) -> tuple[Schema, list[str]]:
    """The schema, and what the user should be warned of. The first batch settles the columns."""
    if (rows := sum(batch.rows for batch in batches) - len(retired)) < 2:
        held = f"{batches[0].name} has only one row" if batches else "There are no rows"
        raise InputError(f"{held}. A fit needs at least two experiences, and is of use with a few dozen.")
    columns = list(dict.fromkeys(name for batch in batches for name in batch.columns))
    named = [name for names in roles.by_option().values() for name in names]
    needed = dict.fromkeys([*batches[0].columns, *named])
    _check_columns(batches, [name for name in needed if name not in roles.ignore])
    starts = accumulate((batch.rows for batch in batches), initial=0)
    profiles = [standing_profiles(store, *pair, retired) for pair in zip(batches, starts, strict=False)]

    features = []
    warnings = [_totals_warning(b, p[b.columns[0]]) for b, p in zip(batches, profiles, strict=True)]
    ignored = {name: "as asked" for name in columns if name in roles.ignore}
    ignored |= {name: "not in the first table" for name in columns if name not in needed}
    for name in (name for name in needed if name not in named):
        finding = find_feature(name, merge([profile[name] for profile in profiles]), roles)
        if finding.feature:
            features.append(replace(finding.feature, weight=roles.distance.get(name)))
        else:
            ignored[name] = finding.left_out
        warnings.append(finding.warning)
    if not features:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(ignored.items())[:8])
        raise InputError(
            f"No column is left to describe the situation ({reasons}). Add columns that vary, "
            "or keep one by giving its kind under [kinds] in a --schema file."
        )
    if all(feature.weight == 0 for feature in features):
        raise InputError("Every feature has weight 0 under [distance] in --schema. Give one more.")

    parts = []
    for name in roles.action:
        types = [batch.types[batch.columns.index(name)] for batch in batches]
        parts.append(_part(name, [profile[name] for profile in profiles], types, roles))
        warnings.append(_part_warning(parts[-1], rows))
    if roles.time is not None:
        _check_times(roles.time, merge([profile[roles.time] for profile in profiles]))
    if roles.weight is not None:
        _check_weights(roles.weight, merge([profile[roles.weight] for profile in profiles]))
    schema = Schema(tuple(features), tuple(parts), roles.id, roles.group, roles.time, ignored, roles.weight)
    return schema, [warning for warning in warnings if warning]


def _check_columns(batches: Sequence[Batch], needed: Sequence[str]) -> None:
    for batch in batches:
        present = set(batch.columns)
        if absent := [name for name in needed if name not in present]:
            raise InputError(
                f"{batch.name} lacks {listed(absent)}. Every table needs the columns of the store's first: "
                "add what it lacks, empty if need be, or name it in --ignore of `dpipe fit`."
            )


def _part(name: str, profiles: Sequence[Profile], types: Sequence[ColumnType], roles: Roles) -> Part:
    merged = merge(profiles)
    values: dict[str, None] = {}
    value_types = set()
    for profile, column_type in zip(profiles, types, strict=True):
        # Within a table 1 and 1.0 are as typed; between tables they are two formats' spellings of one value.
        earlier = set(map(as_word, values))
        spellings = [spelling for spelling in profile.words or () if spelling]
        if new := [spelling for spelling in spellings if as_word(spelling) not in earlier]:
            values |= dict.fromkeys(new)
            value_types.add(_VALUE_TYPES[column_type])
    measured = not merged.text and not merged.whole and roles.kinds.get(name) != "word"
    if merged.words is None or len(values) > MOST_PART_VALUES:
        raise InputError(
            f"The action's part {name!r} has more than {MOST_PART_VALUES:,} distinct values, but a part is a "
            "choice among categories. Round or bin its values into fewer, or name another column in --action."
        )
    if measured and len(values) > min(MOST_PART_FRACTIONS, max(10, NEARLY_ALL * merged.numbers)):
        raise InputError(
            f"The action's part {name!r} holds {len(values):,} measurements, but a part is a choice "
            f"among categories. Round or bin them; or, if they are categories, {declare(name, 'word')}."
        )
    if not values:
        raise InputError(
            f"The action's part {name!r} is empty in every row. Fill some in, or drop it from --action."
        )
    weight = roles.weights.get(name, 1.0) / sum(roles.weights.get(part, 1.0) for part in roles.action)
    if value_types == {"int", "float"}:
        value_types = {"float"}
    value_type = value_types.pop() if len(value_types) == 1 else "text"
    costs = _costs(name, tuple(values), roles.costs.get(name, {}))
    return Part(name, tuple(values), weight, value_type, merged.words.get("", 0), costs)


def _costs(
    part: str, values: tuple[str, ...], given: dict[str, dict[str, float]]
) -> tuple[tuple[int, int, float], ...]:
    codes = action_codes(values)

    def code(value: str) -> int:
        if (found := codes.get(value, codes.get(as_word(value)))) is None:
            raise InputError(
                f"[costs] in --schema names {value!r}, which no experience has as its {part!r}. "
                f"Its values are {listed(values)}."
            )
        return found

    return tuple(
        (code(right), code(wrong), cost) for right, row in given.items() for wrong, cost in row.items()
    )


def _part_warning(part: Part, rows: int) -> str:
    known = rows - part.unknown
    if len(part.values) > max(20, known / 2):
        return (
            f"The action's part {part.name!r} has {len(part.values):,} values in {known:,} rows, "
            "so most have a single precedent. Merge them into fewer."
        )
    return lookalike_warning(part.name, part.values)


def _totals_warning(batch: Batch, first_column: Profile) -> str:
    """A spreadsheet's row of sums would stretch every range. Its label is the last new word, used once."""
    label, count = next(reversed((first_column.words or {"": 0}).items()))
    if count != 1 or label.lower().rstrip(":") not in ("total", "totals", "grand total", "sum"):
        return ""
    return f"{batch.name} has a row that starts with {label!r}. If it sums the others, remove it."


def _check_times(name: str, profile: Profile) -> None:
    """Times are all numbers or all ISO dates."""
    wrong = [cells for shape, cells in profile.text.items() if shape != "iso" or profile.numbers]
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
