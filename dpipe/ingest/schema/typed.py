"""What the types of a column say in all of a store's tables: its zone, the order of its categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from dpipe.errors import InputError
from dpipe.ingest.formats.table import UNSAVED_FORMULAS
from dpipe.ingest.profiles.profile import Profile
from dpipe.messages import declare, listed, quoted
from dpipe.space.times.column_zones import fits, zone_with
from dpipe.space.times.zones import NO_ZONE
from dpipe.space.values import fold
from dpipe_storage.experiences.contents import ColumnType, Notation


@dataclass(frozen=True)
class TableColumn:
    """A column as one table has it, or as several have it alike. It is named for the first of them."""

    table: str
    profile: Profile
    notation: Notation
    type: ColumnType = "text"


def require_readable(name: str, table: str, notation: Notation) -> None:
    if not notation.unreadable:
        return
    mend = "Put numbers, dates or text there"
    if notation.unreadable == UNSAVED_FORMULAS:
        mend = "Open the workbook in a spreadsheet program and save it"
    raise InputError(
        f"The column {name!r} of {table or 'the table'} holds {notation.unreadable}, which cannot be "
        f"compared. {mend}, or leave the column out with --ignore."
    )


def find_zone(name: str, columns: Sequence[TableColumn]) -> str:
    """The zone whose clock gives the column's hours and weekdays: that of the first table with dates."""
    dated = [column for column in columns if column.profile.span]
    zoned = [column for column in dated if column.profile.offsets]
    if not zoned:
        return NO_ZONE
    if dated[0] is not zoned[0]:
        raise InputError(
            f"The times in {name!r} have a zone in {zoned[0].table}, and none in {dated[0].table}. Say which "
            f'zone those are in, as in {quoted(name)} = "America/Chicago" under [zones] in a --schema file.'
        )
    for column in zoned:
        if column.notation.zone and fits(column.notation.zone, zoned[0].profile.offsets):
            return column.notation.zone
    return zone_with([column.profile.offsets for column in zoned]) or "UTC"


def find_category_order(name: str, columns: Sequence[TableColumn]) -> tuple[str, ...]:
    """The one order that agrees with every table's ordered categories. It is empty if none has any."""
    orders = list(dict.fromkeys(column.notation.order for column in columns if column.notation.order))
    if len(orders) < 2:
        return orders[0] if orders else ()
    spellings: dict[str, str] = {}
    sorter = TopologicalSorter[str]()
    for order in orders:
        words = [spellings.setdefault(fold(word), word) for word in order]
        sorter.add(words[0])
        for lower, higher in pairwise(dict.fromkeys(words)):
            sorter.add(higher, lower)
    try:
        merged = tuple(sorter.static_order())
    except CycleError:
        merged = ()
    steps = {(fold(lower), fold(higher)) for order in orders for lower, higher in pairwise(order)}
    if not merged or not steps.issuperset(pairwise(map(fold, merged))):
        raise InputError(
            f"The tables do not agree on one order for the categories of {name!r}: one has "
            f"{listed(orders[0])}, and another {listed(orders[-1])}. List them all under [ordered] in a "
            f"--schema file; or, if they have no order, {declare(name, 'word')}."
        )
    return merged
