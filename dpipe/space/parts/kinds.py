"""The kinds of part: how each reads a cell as a code, gives a code back, and scores a decision.

Every kind has `Part.values` to vote on. An amount's are ranges, and it is estimated from the voters.
The fitting half of each kind is in `dpipe/ingest/schema/parts.py`, and its learner in `dpipe/learn`.
"""

from typing import assert_never

import numpy as np

from dpipe.messages import first_few
from dpipe.space.features.kind import TableCells
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Part
from dpipe.space.values import as_word, restore
from dpipe.space.vocabulary import UNKNOWN_ACTION, ActionCodes


class CategoryKind:
    """A choice among the values that the experiences have. The other kinds change what differs."""

    # Whether its cells are numbers and its values are ranges, which keep their order and never grow.
    holds_numbers = False
    # Whether it is estimated from the voters, with a range. Otherwise it is voted on, with a confidence.
    is_estimated = False

    def read_column(self, part: Part, cells: TableCells) -> Ints:
        codes = ActionCodes(part)
        return cells.each(part.name, lambda value, _: codes.find(value), "").astype(np.int32)

    def edges(self, part: Part) -> tuple[int, ...] | None:
        """The code at which each value but the first begins, or None if a code is a value's own number."""
        return None

    def typed(self, part: Part, codes: Ints) -> list[object]:
        """As the user had them."""
        return [restore(part.values[code], part.value_type) for code in codes.tolist()]

    def spelled(self, part: Part, codes: Ints) -> list[str]:
        return [part.values[code] for code in codes.tolist()]

    def typed_values(self, part: Part) -> tuple[object, ...]:
        """What is voted on."""
        return tuple(restore(value, part.value_type) for value in part.values)

    def usual(self, part: Part, code: int) -> str:
        """What to answer whatever the situation, if a vote of all the experiences gives this code."""
        return part.values[code]

    def credit(self, part: Part, decided: Ints, truth: Ints) -> Floats:
        """1 for a perfect decision. What it gives where the truth is unknown is not used."""
        if part.costs:
            return np.asarray(part.credits[truth.clip(min=0), decided])
        return np.asarray(decided == truth, np.float64)

    def describe(self, part: Part) -> str:
        return first_few(list(part.values), "value")


class BinsKind(CategoryKind):
    """Numbers that count only by the range that they lie in."""

    holds_numbers = True

    def read_column(self, part: Part, cells: TableCells) -> Ints:
        numbers = cells.numbers(part.name, part.missing)
        return np.where(np.isnan(numbers), UNKNOWN_ACTION, np.digitize(numbers, part.edges))


class AmountKind(CategoryKind):
    holds_numbers = True
    is_estimated = True

    def read_column(self, part: Part, cells: TableCells) -> Ints:
        numbers = cells.numbers(part.name, part.missing)
        is_known = np.isfinite(numbers)
        return np.where(is_known, part.amount_scale.codes(np.where(is_known, numbers, 0)), UNKNOWN_ACTION)

    def edges(self, part: Part) -> tuple[int, ...] | None:
        return tuple(part.amount_scale.codes(part.edges).tolist())

    def typed(self, part: Part, codes: Ints) -> list[object]:
        scale = part.amount_scale
        # A range may reach below 0 on the scale, where a price or a weight cannot.
        amounts = scale.amounts(codes).clip(min=-np.inf if scale.signed else 0).tolist()
        return [*map(int, amounts)] if part.value_type == "int" else [*amounts]

    def spelled(self, part: Part, codes: Ints) -> list[str]:
        return [as_word(amount) for amount in self.typed(part, codes)]

    def typed_values(self, part: Part) -> tuple[object, ...]:
        """The names of its ranges."""
        return part.values

    def usual(self, part: Part, code: int) -> str:
        return f"{part.amount_scale.median:,.12g}"

    def credit(self, part: Part, decided: Ints, truth: Ints) -> Floats:
        """The mean is the share of the median's absolute error that the decisions remove."""
        scale = part.amount_scale
        errors = np.abs(scale.amounts(decided) - scale.amounts(np.where(truth < 0, decided, truth)))
        return np.asarray(1 - errors.clip(max=scale.largest_error) / scale.deviation)

    def describe(self, part: Part) -> str:
        scale = part.amount_scale
        return "an amount, mostly {:,.6g} to {:,.6g}".format(*scale.usual)


def kind_of_part(part: Part) -> CategoryKind:
    match name := part.kind:
        case "category":
            return CategoryKind()
        case "bins":
            return BinsKind()
        case "amount":
            return AmountKind()
        case _:
            assert_never(name)


def typed_values(part: Part) -> tuple[object, ...]:
    return kind_of_part(part).typed_values(part)


def describe_part(part: Part) -> str:
    return kind_of_part(part).describe(part)
