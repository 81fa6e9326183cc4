"""A schema as the commented TOML that `--schema` reads back."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from dpipe.messages import quoted
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import declarable_kinds, describe_feature
from dpipe.space.parts.kinds import describe_part, kind_of_part
from dpipe.space.schema import AMOUNT, Roles, Schema

WIDTH = 110


def write_schema(schema: Schema, roles: Roles, heading: str, warnings: Sequence[str]) -> str:
    """Fitting with it gives the same schema as fitting without."""
    lines = [*_comment(heading), *_comment("Edit it, and give it to `dpipe fit` with --schema."), ""]
    for warning in warnings:
        lines += [*_comment(f"Check: {warning}"), ""]
    if not roles.action:
        lines += _comment("To decide a column, name it here and remove it below.")
    lines += _list(
        "action",
        {part.name: describe_part(part) for part in schema.parts}
        | dict.fromkeys(schema.awaited, "empty in every row"),
    )
    lines += _list("ignore", schema.ignored)
    of_episodes = roles.of_episodes
    for role, (name, meaning) in {
        "id": (roles.id, "names an experience, so that it can be corrected"),
        "group": (roles.group, "rows that share it are held out together"),
        "time": (roles.time, "the latest rows are held out"),
        "weight": (roles.weight, "how well the action worked"),
        "episode": (of_episodes.get("episode"), "with the next three, rows are transitions for dpipe policy"),
        "step": (of_episodes.get("step"), "counts up by 1 within an episode"),
        "reward": (of_episodes.get("reward"), "what the row's action earned"),
        "ending": (of_episodes.get("ending"), "whether the row's action ended its episode"),
    }.items():
        unnamed = "group = false" if role == "group" and roles.no_group else f'# {role} = ""'
        lines.append(_entry(unnamed if name is None else f"{role} = {quoted(name)}", meaning))

    if roles.text_model:
        lines.append(_entry(f"text_model = {quoted(roles.text_model)}", "the sentence model that reads text"))
    columns: dict[str, list[Feature]] = {}
    for feature in schema.features:
        columns.setdefault(feature.column, []).append(feature)
    kinds = [
        _entry(f'{quoted(name)} = "{"code" if first.exact else first.kind}"', _found([first, *cycles]))
        for name, (first, *cycles) in columns.items()
        if first.kind != "ordered"
    ]
    of_parts = roles.kinds | {
        part.name: part.kind for part in schema.parts if kind_of_part(part).is_estimated
    }
    kinds += [f'{quoted(name)} = "{kind}"' for name, kind in of_parts.items() if name in roles.action]
    choices = ", ".join(quoted(kind) for kind in declarable_kinds() if kind != "code")
    lines += _section(
        "kinds", f'{choices}, "code" for words compared exactly, or "{AMOUNT}" for a part', kinds
    )
    orders = {each.name: each.words for each in schema.features if each.kind == "ordered"}
    for title, meaning, entries in [
        ("ordered", 'least first, as in Level = ["Low", "High"]; move a word here from [kinds]', orders),
        (
            "missing",
            'values that mean unknown, as in Age = [-1], or "*" = ["?"] for every column',
            roles.missing,
        ),
        ("bins", "for a part that is a number, where each bin begins, as in Dose = [10, 50]", roles.bins),
        ("zones", 'whose clock gives hours and weekdays, as in At = "America/Chicago"', roles.zones),
        ("aliases", 'other names of a column, as in Crowd = ["Busy"]', roles.aliases),
        ("weights", "of the action's parts in the score; 1 if not listed", roles.weights),
        ("distance", "of features, from 0 to 1; learned if not listed", roles.distance),
        ("costs", "of mistakes, as in Approach = { Rush = { Wait = 10 } } if Rush was right", roles.costs),
    ]:
        lines += _section(title, meaning, (f"{quoted(k)} = {_value(v)}" for k, v in entries.items()))  # type: ignore[attr-defined]
    return "\n".join(lines) + "\n"


def _found(features: Sequence[Feature]) -> str:
    cycles = [feature.aspect for feature in features if feature.aspect]
    described = [describe_feature(feature) for feature in features if not feature.aspect]
    described += [f"also {', '.join(cycles)}"] if cycles else []
    described += [f"{features[0].empty:,} empty"] if features[0].empty else []
    return "; ".join(described)


def _list(key: str, notes: Mapping[str, str]) -> list[str]:
    entries = [_entry(f"    {quoted(name)},", note) for name, note in notes.items()]
    return [f"{key} = [", *entries, "]"] if entries else [f"{key} = []"]


def _section(title: str, meaning: str, entries: Iterable[str]) -> list[str]:
    return ["", _entry(f"[{title}]", meaning), *entries]


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{quoted(key)} = {_value(each)}" for key, each in value.items()) + " }"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    return quoted(value) if isinstance(value, str) else f"{value:.15g}"


def _entry(text: str, note: str) -> str:
    return f"{text:<32}  # {_printable(note)[:WIDTH]}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_printable(text), WIDTH - 2)]


def _printable(text: str) -> str:
    """A line break in a user's word would end the comment."""
    return "".join(character if character.isprintable() else " " for character in text)
