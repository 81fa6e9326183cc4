"""How an option is defined: its default, its check and its help, in one place.

A set of options is a frozen dataclass whose fields are made by `option`. The commands, the Python functions
and the flows all take their parameters from those fields.
"""

import csv
import math
import os
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from dpipe.errors import InputError

# On the command line, this stands for None.
AUTO = "auto"


class AllowedValues:
    """The values that an option allows."""

    metavar: str | None = None  # stands for the value in a command's help

    def expected(self) -> str:
        """Completes "Give ..." in an error."""
        raise NotImplementedError

    def convert(self, value: Any) -> Any:
        """The value as a plain Python one. Raises ValueError or TypeError if it is not allowed."""
        raise NotImplementedError

    def parse(self, text: Any) -> Any:
        """The value that text on the command line stands for."""
        return text


@dataclass(frozen=True)
class Flag(AllowedValues):
    switches: str | None = None  # on the command line, if not --NAME/--no-NAME
    auto_switch: str | None = None  # gives None

    def expected(self) -> str:
        return "True or False"

    def convert(self, value: Any) -> bool:
        _require(value in (True, False))
        return bool(value)


@dataclass(frozen=True)
class Text(AllowedValues):
    metavar: str

    def expected(self) -> str:
        return "one text"

    def convert(self, value: Any) -> str:
        _require(isinstance(value, str | os.PathLike | Real) and not isinstance(value, bool))
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


@dataclass(frozen=True)
class Names(AllowedValues):
    metavar: str

    def expected(self) -> str:
        return "one name or a list of names"

    def convert(self, value: Any) -> tuple[str, ...]:
        return tuple(map(str, several(value)))

    @staticmethod
    def parse(text: list[str]) -> tuple[str, ...]:
        """Names between commas. One that holds a comma goes in double quotes, as in a header."""
        return tuple(name for row in csv.reader(text, skipinitialspace=True) for name in row if name)


class OneOf(AllowedValues):
    def __init__(self, *allowed: str) -> None:
        self.allowed = allowed
        self.metavar = "|".join(allowed)

    def expected(self) -> str:
        return " or ".join(map(repr, self.allowed))

    def convert(self, value: Any) -> str:
        _require(value in self.allowed)
        return str(value)


@dataclass(frozen=True)
class Whole(AllowedValues):
    least: int
    most: float = math.inf
    metavar: str = "N"

    def expected(self) -> str:
        if self.most == math.inf:
            return f"a whole number of {self.least} or more"
        return f"a whole number from {self.least} to {self.most}"

    def convert(self, value: Any) -> int:
        _require(isinstance(value, Integral) and self.least <= int(value) <= self.most)
        return int(value)

    def parse(self, text: str) -> int:
        return int(text)


@dataclass(frozen=True)
class Number(AllowedValues):
    least: float
    most: float
    metavar: str = "X"

    def expected(self) -> str:
        return f"a number from {self.least:g} to {self.most:g}"

    def convert(self, value: Any) -> float:
        _require(isinstance(value, Real) and self.least <= float(value) <= self.most)
        return float(value)

    def parse(self, text: str) -> float:
        return float(text)


class Positive(Number):
    def __init__(self) -> None:
        super().__init__(math.nextafter(0, 1), math.nextafter(math.inf, 0))

    def expected(self) -> str:
        return "a number above 0"

    def convert(self, value: Any) -> float:
        return super().convert(float(value))


@dataclass(frozen=True)
class ListOf(AllowedValues):
    each: AllowedValues
    metavar: str  # an example

    def expected(self) -> str:
        return f"a list such as {self.metavar}, in which each is {self.each.expected()}"

    def convert(self, value: Any) -> tuple[Any, ...]:
        converted = tuple(map(self.each.convert, value))
        _require(bool(converted))
        return converted

    def parse(self, text: str) -> list[Any]:
        return [self.each.parse(item) for item in text.split(",")]


@dataclass(frozen=True)
class Option:
    attribute: str
    keyword: str  # in Python and, with hyphens, on the command line
    default: Any  # None leaves the choice to dpipe, and MISSING makes the option required
    values: AllowedValues
    help: str
    section: str | None  # of a command's help

    @property
    def flag(self) -> str:
        return "--" + self.keyword.replace("_", "-")

    def check(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        try:
            return self.values.convert(value)
        except (TypeError, ValueError):
            raise self._refusal(value) from None

    def parse(self, text: Any) -> Any:
        if text == AUTO and self.default is None and isinstance(self.values, Whole | Number | ListOf):
            return None
        try:
            value = self.values.parse(text)
        except ValueError:
            raise self._refusal(text) from None
        return self.check(value)

    def _refusal(self, value: Any) -> InputError:
        # A flag can only be wrong in Python.
        name = self.keyword if isinstance(self.values, Flag) else self.flag
        return InputError(f"{name} is {value!r}. Give {self.values.expected()}.")


def option(
    default: Any, values: AllowedValues, help: str, *, section: str | None = None, keyword: str = ""
) -> Any:
    """A field of a set of options. `keyword` is what users call it, if that is not the field's name."""
    # Prefect's form for a flow's parameters shows the description.
    metadata = {"description": help, "values": values, "section": section, "keyword": keyword}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """A set of options, which checks each when it is made."""

    def __post_init__(self) -> None:
        for each in self.options():
            object.__setattr__(self, each.attribute, each.check(getattr(self, each.attribute)))

    @classmethod
    def options(cls) -> list[Option]:
        return [
            Option(
                each.name,
                each.metadata["keyword"] or each.name,
                each.default,
                each.metadata["values"],
                each.metadata["description"],
                each.metadata["section"],
            )
            for each in fields(cls)
        ]


REQUIRED = MISSING


def several(given: object) -> Iterable[object]:
    """A single value counts as a list of one."""
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _require(is_allowed: bool) -> None:
    if not is_allowed:
        raise ValueError
