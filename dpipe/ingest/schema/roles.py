"""The columns' roles: from the options, else the schema file, else the store's last fit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from dpipe.errors import InputError
from dpipe.ingest.schema.declarations import read_aliases, read_schema_file
from dpipe.ingest.schema.naming import (
    expand_ranges,
    find_column,
    named_roles,
    written_by_dpipe,
    written_in_first,
)
from dpipe.ingest.sources.source import UNNAMED, Source, lined_up
from dpipe.location import LocalLocation, Location
from dpipe.messages import declare, listed
from dpipe.settings import Columns
from dpipe.space.schema import AMOUNT, EVERY_COLUMN, Roles
from dpipe.space.values import as_word, name_key
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.records import convert_record
from dpipe_storage.state import State

BUILT_IN = "built-in"
# An episode may be held out together, and its steps may be the time.
SHARED_ROLES = ({"episode", "group"}, {"step", "time"})


def line_up(
    sources: Sequence[Source], stored: Sequence[Batch], options: Columns, previous: Roles, *, is_fit: bool
) -> tuple[list[Source], Roles]:
    """Return the sources as the store's next tables, and the roles. Only a fit takes up new columns."""
    known = list(dict.fromkeys(name for batch in stored for name in batch.columns))
    aliases = _aliases(options, previous, known)
    sources = lined_up(sources, stored, aliases)
    given = [name for source in sources for name in source.columns]
    first = (stored or sources)[0].columns
    # A fit settles anew which of dpipe's own columns to leave out, so that declaring a kind keeps one.
    left_out = _undeclared_output(first, replace(previous, ignore=())) if is_fit else []
    asked = replace(previous, ignore=tuple(name for name in previous.ignore if name not in left_out))
    # The action's columns may have come later than the first table.
    roles = resolve_roles(list(dict.fromkeys([*given, *known, *previous.action])), options, asked)
    roles = replace(roles, aliases=aliases)
    columns = list(dict.fromkeys([*known, *given]))
    for name in aliases:
        find_column(columns, name, f"[aliases] in {options.schema_file or 'the schema'}")
    if not is_fit:
        return sources, roles
    # A store that has been fitted on such a column keeps it.
    output = [name for name in _undeclared_output(first, roles) if not stored or name in previous.ignore]
    roles = replace(roles, ignore=(*roles.ignore, *output))
    headers = chain((batch.columns for batch in stored), (source.columns for source in sources))
    written = written_by_dpipe(headers, roles.action)
    taken = {
        *written.difference(roles.kinds, previous.later_columns),
        *first,
        *(name for names in roles.by_option().values() for name in names),
    }
    keys = {name_key(name) for names in aliases.values() for name in names}
    later = [name for name in columns if name not in taken and name_key(name) not in keys]
    return sources, replace(roles, later_columns=tuple(n for n in later if not n.startswith(UNNAMED)))


def _undeclared_output(first: Sequence[str], roles: Roles) -> list[str]:
    """Return the first table's columns that dpipe wrote, and that have neither a role nor a kind."""
    declared = {*roles.kinds, *roles.ordered, *chain(*roles.by_option().values())}
    return [name for name in written_in_first(first, roles.action) if name not in declared]


def _aliases(options: Columns, previous: Roles, stored: Sequence[str]) -> dict[str, tuple[str, ...]]:
    if options.schema_file is None:
        return previous.aliases
    return read_aliases(Location.at(options.schema_file), stored)


def resolve_roles(columns: Sequence[str], options: Columns, previous: Roles | None = None) -> Roles:
    schema_file = options.schema_file
    roles = previous or Roles()
    from_file = None if schema_file is None else read_schema_file(Location.at(schema_file), columns)
    # A file that only names aliases leaves the other declarations as they are.
    if from_file is not None and not (from_file == Roles() and _aliases(options, roles, columns)):
        roles = replace(
            _override(roles, from_file),
            kinds=from_file.kinds,
            ordered=from_file.ordered,
            weights=from_file.weights,
            distance=from_file.distance,
            costs=from_file.costs,
            missing=from_file.missing,
            bins=from_file.bins,
            zones=from_file.zones,
            text_model=from_file.text_model or roles.text_model,
            episodes=from_file.episodes or roles.episodes,
        )
    if options.missing:
        roles = replace(roles, missing=roles.missing | {EVERY_COLUMN: tuple(map(as_word, options.missing))})
    if options.no_group and options.group is not None:
        raise InputError("--group and --no-group contradict each other. Give one of them.")
    named = named_roles(
        columns, "--", options.action, options.ignore, options.id, options.group, options.time, options.weight
    )
    roles = _override(roles, replace(named, no_group=options.no_group))
    roles = _with_amounts(roles, expand_ranges(columns, options.amount, "--amount"))
    roles = _with_text(
        roles, expand_ranges(columns, options.text, "--text"), options.text_model, named.ignore
    )
    if (
        previous
        and roles.fixed_folds
        and (roles.id, roles.group, roles.time) != (previous.id, previous.group, previous.time)
    ):
        raise InputError(
            "`dpipe suggest` has kept a test set apart in this store, and another --id, --group or --time "
            "would mix the chosen rows into it. Leave these as they are, or export the rows to a new store."
        )
    _check_episodes(roles)
    taken = {name for names in roles.by_option().values() for name in names}
    if absent := sorted(taken.difference(columns, roles.ignore)):
        raise InputError(f"The table lacks {listed(absent)}, which the store's last fit used. Add it.")
    if taken.issuperset(columns):
        raise InputError(
            "No column is left to describe the situation. Name fewer in --action and --ignore, "
            "or check that the table has its features."
        )
    if schema_file is not None:
        _check_sections(schema_file, roles, taken)
    weights = {name: value for name, value in roles.weights.items() if name in roles.action}
    if roles.action and not any(weights.get(name, 1.0) for name in roles.action):
        raise InputError("Every part of the action has weight 0. Give one more under [weights] in --schema.")
    return replace(roles, weights=weights, bins={n: e for n, e in roles.bins.items() if n in roles.action})


def _check_sections(schema_file: str, roles: Roles, taken: set[str]) -> None:
    if others := [name for name in roles.weights if name not in roles.action]:
        raise InputError(
            f"{schema_file} gives a weight to {listed(others)}, but only the action's parts have weights. "
            "Remove it from [weights], or add it to the action."
        )
    for title, section in {"costs": [*roles.costs], "bins": [*roles.bins]}.items():
        if others := [name for name in section if name not in roles.action]:
            raise InputError(
                f"[{title}] in {schema_file} names {listed(others)}, but only the action's parts have "
                f"{title}."
            )
    if others := [n for n in roles.distance if n in taken - {roles.time}]:
        raise InputError(
            f"[distance] in {schema_file} names {listed(others)}, but only features are in the distance."
        )


def _with_amounts(roles: Roles, names: tuple[str, ...]) -> Roles:
    """With no other action, these are the action."""
    if not roles.action:
        roles = _override(roles, Roles(action=names))
    bins = {name: edges for name, edges in roles.bins.items() if name not in names}
    kinds = roles.kinds | dict.fromkeys(names, AMOUNT)
    for name, kind in kinds.items():
        if kind == AMOUNT and name not in roles.action:
            raise InputError(
                f"{name!r} is named as an amount, but only a part of the action can be one. Add it to "
                f"--action or, if it is a feature, {declare(name, 'number')}."
            )
    return replace(roles, kinds=kinds, bins=bins)


def _with_text(roles: Roles, names: Sequence[str], model: str | None, just_ignored: Sequence[str]) -> Roles:
    """A column that is named as text is no longer left out or ordered."""
    roles = replace(roles, ignore=tuple(n for n in roles.ignore if n not in names or n in just_ignored))
    for option, taken in roles.by_option().items():
        for name in set(names).intersection(taken):
            raise InputError(f"The column {name!r} is in both --text and --{option}. Give it one role.")
    model = model or roles.text_model
    if model and isinstance(folder := Location.at(model), LocalLocation) and folder.is_folder():
        model = str(folder.path.resolve())
    return replace(
        roles,
        kinds=roles.kinds | dict.fromkeys(names, "text"),
        ordered={name: words for name, words in roles.ordered.items() if name not in names},
        text_model="" if model == BUILT_IN else model,
    )


def _check_episodes(roles: Roles) -> None:
    for key, column in roles.of_episodes.items():
        for other, names in roles.by_option().items():
            if other != key and column in names and {key, other} not in SHARED_ROLES:
                raise InputError(
                    f"The column {column!r} is the schema's {key}, and is also named as {other}. "
                    "Give it one role."
                )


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
        group=None if new.no_group else new.group or kept(old.group),
        no_group=new.no_group or (old.no_group and new.group is None),
        time=new.time or kept(old.time),
        weight=new.weight or kept(old.weight),
    )


def roles_of(state: State) -> Roles:
    fields = {"finds_embeddings": not state.roles, **state.roles}
    return convert_record("The store's record of its columns", fields, Roles)
