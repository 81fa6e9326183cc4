"""The parameters that several commands share, and the expansion of a set of options into parameters."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, get_args

import typer

from dpipe.errors import InputError
from dpipe.options import AUTO, REQUIRED, Flag, ListOf, Names, Option, Options
from dpipe.settings import CLUSTER_SECTION, Reading, Settings

Store = Annotated[
    str, typer.Argument(metavar="STORE", help="A folder, or a bucket's URL.", show_default=False)
]
Table = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="A table, a folder or pattern of them, or - for standard input.",
        show_default=False,
    ),
]
Replay = Annotated[
    float,
    typer.Option(
        min=0, metavar="DAYS", help="Keep the versions that decided what was recorded in this time."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
NoPrefect = Annotated[
    bool,
    typer.Option(
        "--no-prefect", help="Run the stages directly, without a flow.", rich_help_panel=CLUSTER_SECTION
    ),
]
# For a command that runs no flow, since a script may give every command the same options.
NeverPrefect = Annotated[bool, typer.Option("--no-prefect", hidden=True)]


@dataclass(frozen=True)
class Expanded:
    """Marks a parameter that stands for a set of options. Its annotation is called with those given."""

    kind: type[Options]
    without: tuple[str, ...] = ()

    @property
    def options(self) -> list[Option]:
        return [each for each in self.kind.options() if each.keyword not in self.without]


# For a command that stores no rows.
ReadingOnly = Annotated[Reading, Expanded(Reading, without=("repeats",))]
GivenSettings = Annotated[dict[str, Any], Expanded(Settings)]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a parameter for each option of each set of options that it takes."""
    parameters = []
    sets = {}
    for name, parameter in inspect.signature(command).parameters.items():
        annotation, marker = get_args(parameter.annotation) or (parameter.annotation, None)
        if isinstance(annotation, type) and issubclass(annotation, Options):
            marker = marker or Expanded(annotation)
        if isinstance(marker, Expanded):
            sets[name] = (annotation, marker)
            parameters += [each for option in marker.options for each in _parameters(option)]
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        built = {name: make(**_given(marker.options, arguments)) for name, (make, marker) in sets.items()}
        own = {name: arguments[name] for name in inspect.signature(command).parameters if name not in sets}
        command(**own, **built)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded


def _parameters(option: Option) -> Iterator[inspect.Parameter]:
    """Yield an option's parameters. Each defaults to None, so that a fit knows which were not given."""
    values = option.values

    def parameter(name: str, kind: Any, help: str, *switches: str) -> inspect.Parameter:
        metavar = f"{values.metavar}|{AUTO}" if isinstance(values, ListOf) else values.metavar
        info = typer.Option(
            *switches, metavar=metavar, help=help, rich_help_panel=option.section, show_default=False
        )
        default = inspect.Parameter.empty if option.default is REQUIRED else None
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, info]
        )

    if not isinstance(values, Flag):
        yield parameter(
            option.keyword, list[str] if isinstance(values, Names) else str, _help(option), option.flag
        )
        return
    switches = values.switches or f"{option.flag}/--no-{option.flag.removeprefix('--')}"
    yield parameter(option.keyword, bool, _help(option), switches)
    if values.auto_switch:
        yield parameter(
            f"auto_{option.keyword}", bool, f"Undo {switches.replace('/', ' or ')}.", values.auto_switch
        )


def _help(option: Option) -> str:
    if option.default in (None, (), REQUIRED):
        return option.help
    if isinstance(option.values, Flag):
        return (
            option.help
            if option.values.switches
            else f"{option.help} Default: {'on' if option.default else 'off'}."
        )
    return f"{option.help} Default: {option.default}."


def _given(options: list[Option], arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {}
    for option in options:
        if (text := arguments[option.keyword]) is not None:
            given[option.attribute] = option.parse(text)
        if isinstance(flag := option.values, Flag) and arguments.get(f"auto_{option.keyword}"):
            if text is not None:
                raise InputError(f"{flag.auto_switch} undoes {flag.switches}. Give only one of them.")
            given[option.attribute] = None
    return given


def number_or_state(version: str) -> int | str:
    return int(version) if version.isdecimal() else version
