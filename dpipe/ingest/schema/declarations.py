"""Reading a schema file: what it declares of the columns."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Literal, TypeVar

import msgspec

from dpipe.errors import InputError
from dpipe.ingest.schema.naming import expand_ranges, find_column, named_roles
from dpipe.location import Location
from dpipe.messages import listed, quoted
from dpipe.space.features.registry import declarable_kinds
from dpipe.space.schema import AMOUNT, EVERY_COLUMN, Episodes, Roles
from dpipe.space.times.zones import is_zone
from dpipe.space.values import as_word, fold, name_key, rename
from dpipe_storage.backends.files import StoreError

Declared = TypeVar("Declared")
EPISODE_KEYS = tuple(field.name for field in fields(Episodes))


class _SchemaFile(msgspec.Struct, forbid_unknown_fields=True):
    action: str | list[str] = []
    ignore: str | list[str] = []
    id: str | None = None
    group: str | bool | None = None
    time: str | None = None
    weight: str | None = None
    text: str | list[str] = []
    text_model: str = ""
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
    zones: dict[str, object] = {}
    aliases: dict[str, str | list[str]] = {}


def _episodes(path: Location, file: _SchemaFile, columns: Sequence[str]) -> Episodes | None:
    named = {key: name for key in EPISODE_KEYS if (name := getattr(file, key)) is not None}
    if not named:
        return None
    if absent := [key for key in EPISODE_KEYS if key not in named]:
        raise InputError(
            f"{path} lacks {listed(absent)}. Transitions need a column for each of episode, step, reward "
            "and ending. If no episode ends, leave that column's cells empty."
        )
    return Episodes(**{key: find_column(columns, name, f"{path}'s {key}") for key, name in named.items()})


def _read(path: Location) -> _SchemaFile:
    try:
        return msgspec.convert(tomllib.loads(path.read_bytes().decode("utf-8-sig")), _SchemaFile)
    except StoreError:
        raise
    except OSError as error:
        raise InputError(f"--schema {path} cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is not a schema file: {error}. It is TOML, with the keys action, ignore, id, group, "
            "time, weight, text, text_model, episode, step, reward and ending first, then the tables "
            "[kinds], [ordered], [weights], [distance], [costs], [missing], [bins], [zones] and [aliases]."
        ) from error


def read_aliases(path: Location, stored: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return each column's other names. A stored column keeps its name, on whichever side it is written."""
    aliases = {}
    taken = set[str]()
    for key, others in _read(path).aliases.items():
        names = rename(list(dict.fromkeys([key, *([others] if isinstance(others, str) else others)])), stored)
        if twice := [name for name in names if name_key(name) in taken]:
            raise InputError(f"[aliases] in {path} has {twice[0]!r} for two columns. Keep one.")
        taken.update(map(name_key, names))
        column = min(names, key=lambda name: stored.index(name) if name in stored else len(stored))
        aliases[column] = tuple(name for name in names if name != column)
    return aliases


def read_schema_file(path: Location, columns: Sequence[str]) -> Roles:
    file = _read(path)

    def section(title: str, entries: dict[str, object], kind: object, mend: str) -> dict[str, Declared]:
        found: dict[str, Declared] = {}
        for key, value in entries.items():
            names = (
                [key]
                if (title, key) == ("missing", EVERY_COLUMN)
                else expand_ranges(columns, [key], f"[{title}] in {path}")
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
    declarable = [*declarable_kinds(), AMOUNT]
    kinds: dict[str, str] = section(
        "kinds",
        file.kinds,
        Literal[tuple(declarable)],
        f"one of {', '.join(map(quoted, declarable))}, or list its words under [ordered]",
    )
    if file.group is True:
        raise InputError(f"{path} has group = true. Name the column in quotes, or give false for none.")
    group = file.group or None
    roles = replace(
        named_roles(columns, f"{path}'s ", file.action, file.ignore, file.id, group, file.time, file.weight),
        no_group=file.group is False,
        episodes=_episodes(path, file, columns),
        kinds=kinds | dict.fromkeys(expand_ranges(columns, file.text, f"{path}'s text"), "text"),
        text_model=file.text_model,
        ordered={name: tuple(map(as_word, words)) for name, words in orders.items()},
        missing={name: tuple(map(as_word, values)) for name, values in missing.items()},
        bins=section("bins", file.bins, tuple[float, ...], "the edges between its bins, such as [10, 100]"),
        zones=section("zones", file.zones, str, 'a zone, such as "America/Chicago"'),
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


def _check_declarations(path: Location, roles: Roles) -> None:
    for name, words in roles.ordered.items():
        if len(words) < 2 or len(set(map(fold, words))) < len(words) or "" in words:
            raise InputError(f"[ordered] in {path} needs two words or more for {name!r}, each listed once.")
        if name in roles.kinds:
            raise InputError(f"{path} has {name!r} under both [kinds] and [ordered]. Keep one.")
    for name, zone in roles.zones.items():
        if not is_zone(zone):
            raise InputError(
                f'[zones] in {path} has {name} = {zone!r}. Give a zone such as "America/Chicago", "UTC" or '
                '"+05:30".'
            )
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
