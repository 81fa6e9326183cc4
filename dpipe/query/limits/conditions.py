"""The conditions of `where` and `accept`, as Python, JSON and the command line give them."""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

from dpipe.errors import InputError
from dpipe.messages import listed
from dpipe.space.values import spell

EQUAL = "="
UNEQUAL = "!="
BOUNDS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
COLUMN = "column"

# For each name: a value, a list of values, or comparisons such as {">=": 1, "<": 5}.
Where = Mapping[str, object]

_typed = re.compile(r"(.+?)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL).fullmatch


class Condition(NamedTuple):
    name: str
    comparison: str
    operands: tuple[str, ...]  # as text, so that 7 and "7" are one condition; "" is an empty cell
    column: str = ""  # of the situation, which holds the operands instead


Conditions = tuple[Condition, ...]


def conditions_of(given: object, keyword: str) -> Conditions:
    """Return the conditions, all of which must hold. They are sorted, so that equal ones compare equal."""
    if not isinstance(given, Mapping):
        raise InputError(f'{keyword} is {given!r:.80}. Give a dictionary, such as {{"Region": "north"}}.')
    return tuple(
        sorted(each for name, asked in given.items() for each in _about(spell(name), asked, keyword))
    )


def where_conditions(where: Where | None) -> Conditions:
    conditions = () if where is None else conditions_of(where, "where")
    if any(condition.column for condition in conditions):
        raise InputError("where cannot read the situation's columns. Give it the values themselves.")
    return conditions


def from_command_line(with_values: Sequence[str], with_columns: Sequence[str] = ()) -> Where | None:
    """Read texts such as Region=north and Opened<2024-01-01. Repeating = or != for a name makes a list."""
    given: dict[str, dict[str, Any]] = {}
    for place, text in enumerate([*with_values, *with_columns]):
        if (found := _typed(text)) is None:
            raise InputError(f"{text!r} is no condition. Write it as in Region=north or 'Opened<2024-01-01'.")
        name, comparison, operand = map(spell, found.groups())
        comparison = EQUAL if comparison == "==" else comparison
        own = given.setdefault(name, {})
        is_column = place >= len(with_values)
        if not (is_column or comparison in BOUNDS):
            own.setdefault(comparison, []).append(operand)
        elif comparison in own:
            raise InputError(f"{name!r} is compared by {comparison} twice. Leave out one of the two.")
        else:
            own[comparison] = {COLUMN: operand} if is_column else operand
    return given or None


def _about(name: str, asked: object, keyword: str) -> Iterator[Condition]:
    comparisons = asked if isinstance(asked, Mapping) and asked.keys() != {COLUMN} else {EQUAL: asked}
    if not comparisons or not comparisons.keys() <= {EQUAL, UNEQUAL, *BOUNDS}:
        raise InputError(
            f"{keyword} has {asked!r:.80} for {name!r}. Give a value, a list of values, or a dictionary with "
            f"some of the keys {listed([EQUAL, UNEQUAL, *BOUNDS])}."
        )
    for comparison, operand in comparisons.items():
        if isinstance(operand, Mapping) and operand.keys() == {COLUMN} and spell(operand[COLUMN]):
            yield Condition(name, comparison, (), spell(operand[COLUMN]))
            continue
        operands = list(operand) if is_list(operand) else [operand]
        if any(callable(each) or is_list(each) or isinstance(each, Mapping) for each in operands):
            raise InputError(f"{keyword} compares {name!r} with {operand!r:.80}. Give a value or a list.")
        texts = tuple(sorted(set(map(spell, operands))))
        if comparison in BOUNDS and (len(texts) != 1 or not texts[0]):
            raise InputError(f"{keyword} has {operand!r:.80} as a bound of {name!r}. Give one value.")
        yield Condition(name, comparison, texts)


def is_list(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
