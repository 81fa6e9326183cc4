"""The kinds of part: how each reads a cell as a code, gives a code back, and scores a decision.

Every kind has `Part.values` to vote on. An amount's are ranges, and it is estimated from the voters.
"""

import numpy as np

from dpipe.messages import first_few
from dpipe.space.features.kind import TableCells
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import AMOUNT, Part
from dpipe.space.values import restore
from dpipe.space.vocabulary import UNKNOWN_ACTION, ActionCodes


class CategoryKind:
    """A choice among the values that the experiences have. The other kinds change what differs."""

    name = "category"
    # Whether its cells are numbers and its values are ranges, which keep their order and never grow.
    holds_numbers = False

    def read_column(self, part: Part, cells: TableCells) -> Ints:
        codes = ActionCodes(part)
        return cells.each(part.name, lambda value, _: codes.find(value), "").astype(np.int32)

    def edges(self, part: Part) -> tuple[int, ...] | None:
        """The code at which each value but the first begins, or None if a code is a value's own number."""
        return None

    def typed(self, part: Part, codes: Ints) -> list[object]:
        """As the user had them."""
        return [restore(part.values[code], part.value_type) for code in codes.tolist()]

    def credit(self, part: Part, decided: Ints, truth: Ints) -> Floats:
        """1 for a perfect decision. What it gives where the truth is unknown is not used."""
        if part.costs:
            return np.asarray(part.credits[truth.clip(min=0), decided])
        return np.asarray(decided == truth, np.float64)

    def describe(self, part: Part) -> str:
        return first_few(list(part.values), "value")


class BinsKind(CategoryKind):
    """Numbers that count only by the range that they lie in."""

    name = "bins"
    holds_numbers = True

    def read_column(self, part: Part, cells: TableCells) -> Ints:
        numbers = cells.numbers(part.name, part.missing)
        return np.where(np.isnan(numbers), UNKNOWN_ACTION, np.digitize(numbers, part.edges))


class AmountKind(CategoryKind):
    name = AMOUNT
    holds_numbers = True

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

    def credit(self, part: Part, decided: Ints, truth: Ints) -> Floats:
        """The mean is the share of the median's absolute error that the decisions remove."""
        scale = part.amount_scale
        errors = np.abs(scale.amounts(decided) - scale.amounts(np.where(truth < 0, decided, truth)))
        return np.asarray(1 - errors.clip(max=scale.largest_error) / scale.deviation)

    def describe(self, part: Part) -> str:
        scale = part.amount_scale
        return "an amount, mostly {:,.6g} to {:,.6g}".format(*scale.usual)


PART_KINDS = {kind.name: kind for kind in (CategoryKind(), BinsKind(), AmountKind())}


def kind_of_part(part: Part) -> CategoryKind:
    return PART_KINDS[part.kind]


def typed_values(part: Part) -> tuple[object, ...]:
    """As the user had them. An amount's are the names of its ranges."""
    return tuple(restore(value, "text" if part.scale else part.value_type) for value in part.values)


def describe_part(part: Part) -> str:
    return kind_of_part(part).describe(part)
