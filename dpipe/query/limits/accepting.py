"""The conditions of `accept`, as a function of an action."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from dpipe.errors import InputError
from dpipe.messages import listed, suggestion
from dpipe.query.limits.conditions import BOUNDS, EQUAL, Condition, Conditions, is_list
from dpipe.space.numbers import as_number
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.schema import Part
from dpipe.space.values import rename, restore, spell
from dpipe.space.vocabulary import ActionCodes

Accept = Callable[[dict[str, object]], object]
ValueTest = Callable[[object], bool]

SEPARATOR = ";"

_codes_of = lru_cache(64)(ActionCodes)


def accept_functions(
    parts: Sequence[Part], conditions: Conditions, situations: Sequence[Mapping[str, object]]
) -> list[Accept]:
    """Return a function for each situation, whose cells the conditions may name."""
    paired = [(_part_named(parts, condition), condition) for condition in conditions]
    shared = [(part.name, _given_test(part, each)) for part, each in paired if not each.column]

    def accept_in(situation: Mapping[str, object]) -> Accept:
        own = [(part.name, _cell_test(part, each, situation)) for part, each in paired if each.column]
        tests = shared + own
        return lambda action: all(test(action[name]) for name, test in tests)

    return list(map(accept_in, situations))


def _part_named(parts: Sequence[Part], condition: Condition) -> Part:
    names = [part.name for part in parts]
    [name] = rename([condition.name], names)
    if name not in names:
        raise InputError(f"accept names {name!r}, which is no part of the action. Those are {listed(names)}.")
    part = parts[names.index(name)]
    if condition.comparison in BOUNDS and not kind_of_part(part).is_estimated:
        for value in part.values:
            if as_number(value) is None:
                raise InputError(f"accept has a bound for {name!r}, but {value!r} is no number. Give a list.")
    return part


def _given_test(part: Part, condition: Condition) -> ValueTest:
    """A misspelled value would rule out nothing, or everything."""
    if not _compares_numbers(part, condition):
        for text in condition.operands:
            if _codes_of(part).find(text) < 0:
                raise InputError(
                    f"accept names {text!r}, which no experience has as its {part.name!r}. "
                    f"The values are {listed(part.values, 20)}."
                )
    return _test(part, condition, condition.operands)


def _cell_test(part: Part, condition: Condition, situation: Mapping[str, object]) -> ValueTest:
    if condition.column not in situation:
        advice = suggestion(condition.column, [spell(key) for key in situation])
        raise InputError(f"accept reads {condition.column!r}, which the situation lacks. {advice}")
    return _test(part, condition, _listed_in(part, situation[condition.column]))


def _listed_in(part: Part, cell: object) -> Sequence[object]:
    """A cell holds one value, a list, or several values with semicolons between them."""
    if is_list(cell):
        return list(cell)
    text = spell(cell)
    if _codes_of(part).find(text) >= 0:
        return [text]
    # A table's lists have been spelled as Python does.
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return list(ast.literal_eval(text))
    return text.split(SEPARATOR)


def _compares_numbers(part: Part, condition: Condition) -> bool:
    return condition.comparison in BOUNDS or kind_of_part(part).is_estimated


def _test(part: Part, condition: Condition, operands: Sequence[object]) -> ValueTest:
    if _compares_numbers(part, condition):
        named: set[object] = {_number(condition, each) for each in operands}
    else:
        codes = map(_codes_of(part).find, operands)
        named = {restore(part.values[code], part.value_type) for code in codes if code >= 0}
    if compare := BOUNDS.get(condition.comparison):
        # An empty bound is NaN, which no value meets.
        return lambda value: bool(named) and all(compare(as_number(value), bound) for bound in named)
    return lambda value: (value in named) == (condition.comparison == EQUAL)


def _number(condition: Condition, operand: object) -> float:
    number = as_number(operand)
    if number is None or (math.isnan(number) and not condition.column):
        raise InputError(f"accept compares {condition.name!r} with {operand!r:.60}. Give a number.")
    return number
