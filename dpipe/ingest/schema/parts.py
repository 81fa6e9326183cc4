"""The parts of the action, from their columns' profiles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.schema.kinds import NEARLY_ALL
from dpipe.ingest.schema.profile import LEAST_NUMBER_WORDS, Profile, merge
from dpipe.ingest.schema.profiled_column import not_a_number
from dpipe.messages import declare, listed, merged_note, quoted
from dpipe.space.numbers import as_number
from dpipe.space.schema import Part, Roles
from dpipe.space.values import ValueType, word_key
from dpipe.space.vocabulary import ActionCodes, action_key, are_flags
from dpipe_storage.experiences.contents import PLAIN, ColumnType, Notation

MOST_PART_VALUES = LEAST_NUMBER_WORDS
# More distinct numbers than this may be measurements, not categories.
MOST_PART_NUMBERS = 50
# Whole ones are, if they leave most of their range unused and this share of them comes only once.
LONE_SHARE = 0.1
SUGGESTED_BINS = 4

_VALUE_TYPES: dict[ColumnType, ValueType] = {
    "text": "text",
    "int": "int",
    "bool": "bool",
    "float32": "float",
    "float64": "float",
}


class ContinuousPartError(InputError):
    """It has the bins that it suggests, so that `dpipe schema` can write them."""

    part: str
    edges: tuple[float, ...]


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
    if name in roles.bins:
        if merged.text:
            raise not_a_number(name, merged)
        part = replace(part, values=_bins(roles.bins[name]), edges=roles.bins[name])
        part = replace(part, unknown=merged.rows - merged.numbers)
        warnings = []
    else:
        _check_categories(name, merged, roles, notation)
        part = replace(_with_values(part, profiles, types), unknown=(merged.words or {}).get("", 0))
        warnings = _warnings(part, merged)
    if part.unknown == merged.rows:
        return part, []
    return replace(part, costs=_costs(part, roles.costs.get(name, {}))), warnings


def check_count(name: str, distinct: int) -> None:
    if distinct > MOST_PART_VALUES:
        raise InputError(
            f"The action's part {name!r} has more than {MOST_PART_VALUES:,} distinct values, but a part is a "
            "choice among categories. Merge them into fewer or, if they are numbers, give the edges of bins "
            "under [bins] in a --schema file. `dpipe schema` suggests some."
        )


def _check_categories(name: str, profile: Profile, roles: Roles, notation: Notation) -> None:
    distinct = MOST_PART_VALUES + 1 if profile.words is None else len(profile.words.keys() - {""})
    if profile.whole:
        lone = sum(count == 1 for count in (profile.words or {}).values())
        is_sparse = profile.high - profile.low > 3 * distinct and lone >= LONE_SHARE * distinct
        is_measured = distinct > MOST_PART_VALUES or (distinct > MOST_PART_NUMBERS and is_sparse)
    else:
        is_measured = distinct > min(MOST_PART_NUMBERS, max(10, NEARLY_ALL * profile.numbers))
    if is_measured and not profile.text and name not in roles.kinds:
        edges = _suggest_edges(profile, notation)
        error = ContinuousPartError(
            f"The action's part {name!r} holds measurements, from {profile.low:g} to {profile.high:g}, but "
            f"a part is a choice among categories. To bin it, put {quoted(name)} = "
            f"[{', '.join(map(_short, edges))}] under [bins] in a --schema file; or, if its values are "
            f"categories, {declare(name, 'word')}."
        )
        error.part = name
        error.edges = edges
        raise error
    check_count(name, distinct)


def _suggest_edges(profile: Profile, notation: Notation) -> tuple[float, ...]:
    """Round numbers near the quartiles or, if the values were too many to count, around the mean."""
    shares = np.arange(1, SUGGESTED_BINS) / SUGGESTED_BINS
    edges = np.interp(shares, [0, 0.5, 1], [profile.low, profile.total / profile.numbers, profile.high])
    if profile.words is not None:
        values = np.array([as_number(word, notation) for word in profile.words], float)
        known = np.isfinite(values)
        counts = np.array(list(profile.words.values()))
        edges = np.quantile(values[known], shares, weights=counts[known], method="inverted_cdf")
    digits = 1 - int(np.floor(np.log10(np.ptp(edges) or profile.high - profile.low)))
    return tuple(sorted({round(float(edge), digits) for edge in edges}))


def _bins(edges: Sequence[float]) -> tuple[str, ...]:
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
    if len(part.values) > max(20, known / 2):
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
