"""The parts of the action, from their columns' profiles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import assert_never

from dpipe.errors import InputError
from dpipe.ingest.profiles.profile import LEAST_NUMBER_WORDS, Profile, merge
from dpipe.ingest.schema.amounts import with_scale
from dpipe.ingest.schema.kinds import NEARLY_ALL
from dpipe.ingest.schema.profiled_column import not_a_number
from dpipe.messages import declare, listed, merged_note, quoted
from dpipe.space.schema import AMOUNT, Part, PartKindName, Roles
from dpipe.space.values import ValueType, word_key
from dpipe.space.vocabulary import ActionCodes, action_key, are_flags
from dpipe_storage.experiences.contents import PLAIN, ColumnType, Notation

MOST_PART_VALUES = LEAST_NUMBER_WORDS
# More distinct numbers than this may be measurements, not categories.
MOST_PART_NUMBERS = 50
MOST_PART_FRACTIONS = 20
# Whole ones are, if they leave most of their range unused and this share of them comes only once.
LONE_SHARE = 0.1

_VALUE_TYPES: dict[ColumnType, ValueType] = {
    "text": "text",
    "int": "int",
    "bool": "bool",
    "float32": "float",
    "float64": "float",
}


def find_part(
    name: str,
    profiles: Sequence[Profile],
    types: Sequence[ColumnType],
    roles: Roles,
    notation: Notation = PLAIN,
) -> tuple[Part, list[str]]:
    """The part, and what the user should be warned of."""
    merged = merge(profiles)
    weight = roles.weights.get(name, 1.0) / sum(roles.weights.get(part, 1.0) for part in roles.action)
    part = Part(name, (), weight, exact=roles.kinds.get(name) == "code", missing=roles.missing_in(name))
    match kind := _find_kind(name, merged, roles):
        case "category":
            part, warnings = _as_category(part, merged, profiles, types, roles)
        case "bins":
            part, warnings = _in_ranges(replace(part, edges=roles.bins[name]), merged), []
        case "amount":
            part, warnings = _as_amount(part, merged, roles, notation)
        case _:
            assert_never(kind)
    if part.unknown == merged.rows:
        return part, []
    part = replace(part, costs=_costs(part, roles.costs.get(name, {})))
    return part, warnings + _without_costs(part)


def check_count(name: str, distinct: int) -> None:
    if distinct > MOST_PART_VALUES:
        raise InputError(
            f"The action's part {name!r} has more than {MOST_PART_VALUES:,} distinct values, which is too "
            f"many for categories. Merge them into fewer or, for amounts, give --amount {quoted(name)}."
        )


def _count_distinct(profile: Profile) -> int:
    return MOST_PART_VALUES + 1 if profile.words is None else len(profile.words.keys() - {""})


def _find_kind(name: str, profile: Profile, roles: Roles) -> PartKindName:
    if name in roles.bins:
        return "bins"
    return AMOUNT if _is_amount(name, profile, roles) else "category"


def _as_category(
    part: Part, merged: Profile, profiles: Sequence[Profile], types: Sequence[ColumnType], roles: Roles
) -> tuple[Part, list[str]]:
    name = part.name
    check_count(name, _count_distinct(merged))
    part = replace(_with_values(part, profiles, types), unknown=(merged.words or {}).get("", 0))
    are_many = len(part.values) > (MOST_PART_NUMBERS if merged.whole else 10)
    if are_many and not merged.text and name not in roles.kinds:
        return part, [
            f"{name!r} has {len(part.values):,} distinct numbers, which count as categories. If a near "
            f"miss is better than a far one, give --amount {quoted(name)}."
        ]
    return part, _warnings(part, merged)


def _as_amount(part: Part, profile: Profile, roles: Roles, notation: Notation) -> tuple[Part, list[str]]:
    name = part.name
    if profile.numbers and not profile.text:
        _check_amount(name, roles)
        part = with_scale(part, profile, notation)
    part = _in_ranges(part, profile)
    if part.value_type == "int" and name not in roles.kinds:
        return part, [
            f"{name!r} is read as an amount. If its whole numbers are codes, {declare(name, 'word')}."
        ]
    return part, []


def _in_ranges(part: Part, profile: Profile) -> Part:
    """The part with the ranges between its edges as its values."""
    if profile.text:
        raise not_a_number(part.name, profile)
    return replace(part, values=_bins(part.edges), unknown=profile.rows - profile.numbers)


def _is_amount(name: str, profile: Profile, roles: Roles) -> bool:
    if name in roles.kinds:
        return roles.kinds[name] == AMOUNT
    distinct = _count_distinct(profile)
    # A stray word among measurements is a slip to point out, and makes no categories of them.
    if profile.text and (
        100 * profile.text_count > profile.numbers
        or 2 * distinct < min(profile.numbers, 2 * MOST_PART_VALUES)
    ):
        return False
    if not profile.whole:
        most = MOST_PART_NUMBERS if name in roles.categories else MOST_PART_FRACTIONS
        return distinct > min(most, max(10, NEARLY_ALL * profile.numbers))
    if name in roles.categories:
        return False
    lone = sum(count == 1 for count in (profile.words or {}).values())
    is_sparse = profile.high - profile.low > 3 * distinct and lone >= LONE_SHARE * distinct
    return distinct > MOST_PART_VALUES or (distinct > MOST_PART_NUMBERS and is_sparse)


def _check_amount(name: str, roles: Roles) -> None:
    mend = f"Give the edges of its bins under [bins] in the --schema file, as in {quoted(name)} = [10, 50]."
    if name in roles.costs:
        raise InputError(f"[costs] names {name!r}, which is an amount and has no values to confuse. {mend}")
    if roles.episodes is not None:
        raise InputError(f"A policy chooses among a few actions, but {name!r} is an amount. {mend}")


def _bins(edges: Sequence[float]) -> tuple[str, ...]:
    if not edges:
        return ("any amount",)
    between = [f"from {_short(low)} to under {_short(high)}" for low, high in pairwise(edges)]
    return f"under {_short(edges[0])}", *between, f"from {_short(edges[-1])}"


def _short(number: float) -> str:
    return f"{number:.15g}"


def _with_values(part: Part, profiles: Sequence[Profile], types: Sequence[ColumnType]) -> Part:
    """A value has the commonest spelling of the first table that holds it."""
    is_flag = are_flags(word for profile in profiles for word in profile.words or () if word)
    value_types = set[ValueType]()
    for profile, column_type in zip(profiles, types, strict=True):
        # Within a table 1 and 1.0 are as typed; between tables they are two formats' spellings of one value.
        earlier = ActionCodes(part)
        new = dict[str, Counter[str]]()
        for spelling, count in (profile.words or {}).items():
            if spelling and earlier.find(spelling) < 0:
                key = spelling if part.exact else action_key(spelling, is_flag=is_flag)
                new.setdefault(key, Counter())[spelling] = count
        if new:
            part = replace(part, values=(*part.values, *(max(c, key=c.__getitem__) for c in new.values())))
            value_types.add(_VALUE_TYPES[column_type])
    if value_types == {"int", "float"}:
        value_types = {"float"}
    return replace(part, value_type=value_types.pop() if len(value_types) == 1 else "text")


def _warnings(part: Part, profile: Profile) -> list[str]:
    known = profile.rows - part.unknown
    codes = ActionCodes(part)
    # While most actions are unknown, few precedents for each value are to be expected.
    if len(part.values) > max(20, known / 2) and known > part.unknown:
        return [
            f"The action's part {part.name!r} has {len(part.values):,} values in {known:,} rows, "
            "so most have a single precedent. Merge them into fewer."
        ]
    warnings = [merged_note(part.name, {w: part.values[codes.find(w)] for w in profile.words or () if w})]
    letters = {value.lower() for value in part.values if value.isupper() and len(value) == 1}
    if not part.exact and (both := sorted(letters.intersection(part.values))):
        warnings.append(
            f"{part.name!r} has both {both[0]!r} and {both[0].upper()!r}, which count as different values. "
            "If they mean the same, spell them the same."
        )
    if not part.exact and (odd := [value for value in part.values if not word_key(value)]):
        warnings.append(
            f"{part.name!r} has the value {odd[0]!r}, which counts as an action. If it means that the action "
            f"is not known, give --missing={quoted(odd[0])}."
        )
    return warnings


def _without_costs(part: Part) -> list[str]:
    """Warn of values that the costs leave out, if that makes them cheaper than all the others."""
    named = {code for right, decided, _ in part.costs for code in (right, decided)}
    others = [value for code, value in enumerate(part.values) if code not in named]
    if not named or not others or named != part.dear_codes:
        return []
    return [
        f"[costs] does not name {listed(others)} of {part.name!r}. Such a value costs only 1 when it is "
        "wrong, so it may be decided nearly always. Correct it in the table, or give its costs."
    ]


def _costs(part: Part, given: dict[str, dict[str, float]]) -> tuple[tuple[int, int, float], ...]:
    codes = ActionCodes(part)

    def code(value: str) -> int:
        if (found := codes.find(value)) < 0:
            raise InputError(
                f"[costs] in --schema names {value!r}, which no experience has as its {part.name!r}. "
                f"Its values are {listed(part.values)}."
            )
        return found

    return tuple(
        (code(right), code(wrong), cost) for right, row in given.items() for wrong, cost in row.items()
    )
