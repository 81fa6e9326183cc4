"""From the names and ranges that a user gives to a table's columns."""

from collections.abc import Container, Iterable, Sequence

from dpipe.errors import InputError
from dpipe.ingest.sources.source import DECISION_ID
from dpipe.messages import suggestion
from dpipe.space.schema import Roles
from dpipe.space.values import rename

# The columns that only suggest and audit write.
SHEET_COLUMNS = ("chosen_by", "suspicion")
SHEET_ENDINGS = ("guess", "stored", "likelier")
# Those and the columns of decide. Users' own tables often have the last kind too.
PART_ENDINGS = ("confidence", "alternative", *SHEET_ENDINGS)
RANGE_ENDINGS = ("low", "high")
TELLING_COLUMNS = ("unfamiliar", "unused_features", "precedents", "novelty", *SHEET_COLUMNS)
VALUE_PREFIX = "value("
COMMON_COLUMNS = ("round", "state", "row", "source")


def named_roles(
    columns: Sequence[str],
    prefix: str,
    action: Sequence[str],
    ignore: Sequence[str],
    id: str | None,
    group: str | None,
    time: str | None,
    weight: str | None,
) -> Roles:
    roles = Roles(
        action=expand_ranges(columns, action, f"{prefix}action"),
        ignore=expand_ranges(columns, ignore, f"{prefix}ignore"),
        id=None if id is None else find_column(columns, id, f"{prefix}id"),
        group=None if group is None else find_column(columns, group, f"{prefix}group"),
        time=None if time is None else find_column(columns, time, f"{prefix}time"),
        weight=None if weight is None else find_column(columns, weight, f"{prefix}weight"),
    )
    seen: dict[str, str] = {}
    for option, names in roles.by_option().items():
        for name in names:
            if seen.setdefault(name, option) != option:
                raise InputError(
                    f"The column {name!r} is in both {prefix}{seen[name]} and {prefix}{option}. "
                    "Give it one role."
                )
    return roles


def expand_ranges(columns: Sequence[str], items: Sequence[str], option: str) -> tuple[str, ...]:
    names: list[str] = []
    for item in map(str, [items] if isinstance(items, str) else items):
        # A name may itself hold dots, so every ".." is tried as the middle of the range.
        cuts = [
            (item[:i].strip(), item[i + 2 :].strip()) for i in range(len(item)) if item[i : i + 2] == ".."
        ]
        if not cuts or _spelled(columns, item) in columns:
            names.append(find_column(columns, item, option))
            continue
        ends = max(cuts, key=lambda cut: sum(_spelled(columns, end) in columns for end in cut))
        first, last = (columns.index(find_column(columns, end, option)) for end in ends)
        if first > last:
            raise InputError(
                f"{option} has the range {item}, which runs backwards. Use {ends[1]}..{ends[0]}."
            )
        names.extend(columns[first : last + 1])
    return tuple(dict.fromkeys(names))


def _spelled(columns: Sequence[str], name: str) -> str:
    name = str(name).strip()
    return name if name in columns else rename([name], columns)[0]


def find_column(columns: Sequence[str], name: str, option: str) -> str:
    name = _spelled(columns, name)
    if name not in columns:
        mend = " If no action is known yet, add an empty column for it." if option == "--action" else ""
        raise InputError(
            f"{option} names {name!r}, but there is no such column. {suggestion(name, columns)}{mend}"
        )
    return name


def written_by_dpipe(tables: Iterable[Sequence[str]], action: Sequence[str]) -> set[str]:
    """Return the tables' columns that decide, suggest or audit wrote, which would give the action away.

    A name that is common in users' tables counts only if it never comes without one that is not.
    """
    telling = _telling_names(action, PART_ENDINGS + RANGE_ENDINGS)
    written = {DECISION_ID}
    users = set[str]()
    for columns in tables:
        own = {name for name in columns if name.rstrip("_") in telling or name.startswith(VALUE_PREFIX)}
        common = {name for name in columns if name.rstrip("_") in COMMON_COLUMNS}
        users |= common - _written_beside(own, common, action)
        written |= own | common
    return written - users


def _written_beside(own: set[str], common: set[str], action: Sequence[str]) -> set[str]:
    """Return the common names that the command which wrote the columns `own` has written too."""
    # If a name was taken, the column that came later gave way.
    latest = {name.rstrip("_"): name for name in sorted(common)}
    of_sheets = {*SHEET_COLUMNS, *(f"{part}_{ending}" for part in action for ending in SHEET_ENDINGS)}
    if of_sheets.intersection(name.rstrip("_") for name in own):
        return {latest["source"], latest["row"]} if latest.keys() >= {"source", "row"} else set()
    return {"round", "row", latest.get("state", "state")} if own else set()


def written_in_first(columns: Sequence[str], action: Sequence[str]) -> list[str]:
    """The same for a store's first table. Its columns are the features, so it takes two telling names."""
    telling = _telling_names(action, PART_ENDINGS).intersection(name.rstrip("_") for name in columns)
    written = written_by_dpipe([columns] if len(telling) > 1 else [], action)
    return [name for name in columns if name in written]


def _telling_names(action: Sequence[str], endings: Sequence[str]) -> set[str]:
    return {*TELLING_COLUMNS, *(f"{part}_{ending}" for part in action for ending in endings)}


def free_name(name: str, taken: Container[str]) -> str:
    """For a column that dpipe adds, whose name one of the user's may have."""
    return free_name(f"{name}_", taken) if name in taken else name
