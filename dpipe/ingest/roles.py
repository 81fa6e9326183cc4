"""The columns' roles: from the options, else the schema file, else the store's last fit."""

import math
import os
import tomllib
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from dpipe.errors import InputError
from dpipe.ingest.names import listed, suggestion
from dpipe.space.schema import EVERY_COLUMN, DeclaredKind, Episodes, Roles
from dpipe.space.values import as_word, fold, rename

Declared = TypeVar("Declared")

EPISODE_KEYS = tuple(field.name for field in fields(Episodes))
# An episode may be held out together, and its steps may be the time.
SHARED_ROLES = ({"episode", "group"}, {"step", "time"})


class _SchemaFile(msgspec.Struct, forbid_unknown_fields=True):
    action: str | list[str] = []
    ignore: str | list[str] = []
    id: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    episode: str | None = None
    step: str | None = None
    reward: str | None = None
    ending: str | None = None
    kinds: dict[str, object] = {}
    ordered: dict[str, object] = {}
    weights: dict[str, object] = {}
    distance: dict[str, object] = {}
    costs: dict[str, object] = {}
    missing: dict[str, object] = {}
    bins: dict[str, object] = {}


def resolve_roles(
    columns: Sequence[str],
    *,
    action: Sequence[str] | None = (),
    ignore: Sequence[str] | None = (),
    id: str | None = None,
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    schema_file: str | os.PathLike[str] | None = None,
    missing: Sequence[str] = (),
    previous: Roles | None = None,
    needs_action: bool = True,
) -> Roles:
    """`action` and `ignore` hold names, or ranges such as FIRST..LAST."""
    roles = previous or Roles()
    if schema_file is not None:
        from_file = _read_schema_file(Path(schema_file).expanduser(), columns)
        roles = replace(
            _override(roles, from_file),
            kinds=from_file.kinds,
            ordered=from_file.ordered,
            weights=from_file.weights,
            distance=from_file.distance,
            costs=from_file.costs,
            missing=from_file.missing,
            bins=from_file.bins,
            episodes=from_file.episodes or roles.episodes,
        )
    if missing:
        roles = replace(roles, missing=roles.missing | {EVERY_COLUMN: tuple(map(as_word, missing))})
    roles = _override(roles, _named(columns, "--", action or (), ignore or (), id, group, time, weight))
    _check_episodes(roles)
    if needs_action and not roles.action:
        raise InputError(
            "No column is named as the action. Say which to decide with --action COLUMN. "
            f"The columns are {listed(columns, 20)}."
        )
    taken = {name for names in roles.by_option().values() for name in names}
    if absent := sorted(taken.difference(columns, roles.ignore)):
        raise InputError(f"The table lacks {listed(absent)}, which the store's last fit used. Add it.")
    if taken.issuperset(columns):
        raise InputError(
            "No column is left to describe the situation. Name fewer in --action and --ignore, "
            "or check that the table has its features."
        )
    if schema_file is not None and (others := [name for name in roles.weights if name not in roles.action]):
        raise InputError(
            f"{schema_file} gives a weight to {listed(others)}, but only the action's parts have weights. "
            "Remove it from [weights], or add it to the action."
        )
    for title, section in {"costs": [*roles.costs], "bins": [*roles.bins]}.items():
        if schema_file is not None and (others := [name for name in section if name not in roles.action]):
            raise InputError(
                f"[{title}] in {schema_file} names {listed(others)}, but only the action's parts have "
                f"{title}."
            )
    if schema_file is not None and (others := [n for n in roles.distance if n in taken - {roles.time}]):
        raise InputError(
            f"[distance] in {schema_file} names {listed(others)}, but only features are in the distance."
        )
    weights = {name: value for name, value in roles.weights.items() if name in roles.action}
    if roles.action and not any(weights.get(name, 1.0) for name in roles.action):
        raise InputError("Every part of the action has weight 0. Give one more under [weights] in --schema.")
    return replace(roles, weights=weights, bins={n: e for n, e in roles.bins.items() if n in roles.action})


def _check_episodes(roles: Roles) -> None:
    for key, column in roles.of_episodes.items():
        for other, names in roles.by_option().items():
            if other != key and column in names and {key, other} not in SHARED_ROLES:
                raise InputError(
                    f"The column {column!r} is the schema's {key}, and is also named as {other}. "
                    "Give it one role."
                )


def _episodes(path: Path, file: _SchemaFile, columns: Sequence[str]) -> Episodes | None:
    named = {key: name for key in EPISODE_KEYS if (name := getattr(file, key)) is not None}
    if not named:
        return None
    if absent := [key for key in EPISODE_KEYS if key not in named]:
        raise InputError(
            f"{path} lacks {listed(absent)}. Transitions need a column for each of episode, step, reward "
            "and ending. If no episode ends, leave that column's cells empty."
        )
    return Episodes(**{key: _find(columns, name, f"{path}'s {key}") for key, name in named.items()})


def _override(old: Roles, new: Roles) -> Roles:
    """`new`'s roles, and `old`'s where it has none. A column that `new` names loses its old role."""
    named = {name for names in new.by_option().values() for name in names}

    def kept(name: str | None) -> str | None:
        return None if name in named else name

    return replace(
        old,
        action=new.action or tuple(name for name in old.action if name not in named),
        ignore=new.ignore or tuple(name for name in old.ignore if name not in named),
        id=new.id or kept(old.id),
        group=new.group or kept(old.group),
        time=new.time or kept(old.time),
        weight=new.weight or kept(old.weight),
    )


def _named(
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
        action=_expand(columns, action, f"{prefix}action"),
        ignore=_expand(columns, ignore, f"{prefix}ignore"),
        id=None if id is None else _find(columns, id, f"{prefix}id"),
        group=None if group is None else _find(columns, group, f"{prefix}group"),
        time=None if time is None else _find(columns, time, f"{prefix}time"),
        weight=None if weight is None else _find(columns, weight, f"{prefix}weight"),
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


def _expand(columns: Sequence[str], items: Sequence[str], option: str) -> tuple[str, ...]:
    names: list[str] = []
    for item in map(str, [items] if isinstance(items, str) else items):
        # A name may itself hold dots, so every ".." is tried as the middle of the range.
        cuts = [
            (item[:i].strip(), item[i + 2 :].strip()) for i in range(len(item)) if item[i : i + 2] == ".."
        ]
        if not cuts or _spelled(columns, item) in columns:
            names.append(_find(columns, item, option))
            continue
        ends = max(cuts, key=lambda cut: sum(_spelled(columns, end) in columns for end in cut))
        first, last = (columns.index(_find(columns, end, option)) for end in ends)
        if first > last:
            raise InputError(
                f"{option} has the range {item}, which runs backwards. Use {ends[1]}..{ends[0]}."
            )
        names.extend(columns[first : last + 1])
    return tuple(dict.fromkeys(names))


def _spelled(columns: Sequence[str], name: str) -> str:
    name = str(name).strip()
    return name if name in columns else rename([name], columns)[0]


def _find(columns: Sequence[str], name: str, option: str) -> str:
    name = _spelled(columns, name)
    if name not in columns:
        raise InputError(f"{option} names {name!r}, but there is no such column. {suggestion(name, columns)}")
    return name


def _read_schema_file(path: Path, columns: Sequence[str]) -> Roles:
    try:
        file = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), _SchemaFile)
    except OSError as error:
        raise InputError(f"--schema {path} cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is not a schema file: {error}. It is TOML, with the keys action, ignore, id, group, "
            "time, weight, episode, step, reward and ending first, then the tables [kinds], [ordered], "
            "[weights], [distance], [costs], [missing] and [bins]."
        ) from error

    def section(title: str, entries: dict[str, object], kind: object, mend: str) -> dict[str, Declared]:
        found: dict[str, Declared] = {}
        for key, value in entries.items():
            names = (
                [key]
                if (title, key) == ("missing", EVERY_COLUMN)
                else _expand(columns, [key], f"[{title}] in {path}")
            )
            try:
                found |= dict.fromkeys(names, msgspec.convert(value, kind))
            except msgspec.ValidationError as error:
                raise InputError(f"[{title}] in {path} has {key} = {value!r}. Give {mend}.") from error
        return found

    orders: dict[str, list[str | int | float]] = section(
        "ordered", file.ordered, list[str | int | float], 'a list, such as ["Low", "High"]'
    )
    missing: dict[str, list[str | int | float]] = section(
        "missing", file.missing, list[str | int | float], 'a list, such as [-999, "unknown"]'
    )
    roles = replace(
        _named(columns, f"{path}'s ", file.action, file.ignore, file.id, file.group, file.time, file.weight),
        episodes=_episodes(path, file, columns),
        kinds=section(
            "kinds",
            file.kinds,
            DeclaredKind,
            '"number", "flag", "word", "code" or "date", or list its words under [ordered]',
        ),
        ordered={name: tuple(map(as_word, words)) for name, words in orders.items()},
        missing={name: tuple(map(as_word, values)) for name, values in missing.items()},
        bins=section("bins", file.bins, tuple[float, ...], "the edges between its bins, such as [10, 100]"),
        weights=section("weights", file.weights, float, "a number"),
        distance=section("distance", file.distance, float, "a number"),
        costs=section(
            "costs",
            file.costs,
            dict[str, dict[str, float]],
            "costs by right and decided value, as in Fire = { Wait = 10 }",
        ),
    )
    _check_declarations(path, roles)
    return roles


def _check_declarations(path: Path, roles: Roles) -> None:
    for name, words in roles.ordered.items():
        if len(words) < 2 or len(set(map(fold, words))) < len(words) or "" in words:
            raise InputError(f"[ordered] in {path} needs two words or more for {name!r}, each listed once.")
        if name in roles.kinds:
            raise InputError(f"{path} has {name!r} under both [kinds] and [ordered]. Keep one.")
    for name, edges in roles.bins.items():
        if not (edges and all(map(math.isfinite, edges)) and list(edges) == sorted(set(edges))):
            raise InputError(f"[bins] in {path} needs one edge or more for {name!r}, each above the last.")
    costs = {
        f"{part}.{right}.{wrong}": cost
        for part, rows in roles.costs.items()
        for right, row in rows.items()
        for wrong, cost in row.items()
    }
    for title, numbers in {"weights": roles.weights, "costs": costs, "distance": roles.distance}.items():
        most, allowed = (1, "from 0 to 1") if title == "distance" else (math.inf, "of 0 or more")
        for name, number in numbers.items():
            if not (math.isfinite(number) and 0 <= number <= most):
                raise InputError(f"[{title}] in {path} has {name} = {number}. Give a number {allowed}.")
