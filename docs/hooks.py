"""Writes each command's usage and options into the site, where a page has `<!-- command: NAME -->`."""

import html
import re
from itertools import groupby

import typer
from mkdocs.exceptions import PluginError

from dpipe_app.cli.main import app

MARKER = re.compile(r"<!-- command: ([\w-]+) -->")


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference/commands.md":
        return markdown
    commands = typer.main.get_command(app).commands
    if unmatched := set(commands) ^ set(MARKER.findall(markdown)):
        raise PluginError(f"{page.file.src_uri} and the commands disagree about {sorted(unmatched)}.")
    return MARKER.sub(lambda marker: describe(marker[1], commands[marker[1]]), markdown)


def describe(name, command):
    shown = [parameter for parameter in command.params if not parameter.hidden]
    arguments = [usage(parameter) for parameter in shown if is_argument(parameter)]
    lines = ["```text", " ".join(["dpipe", name, *arguments, "[OPTIONS]"]), "```", "", command.help]
    panels = list(dict.fromkeys(map(panel, shown)))
    for title, parameters in groupby(sorted(shown, key=lambda each: panels.index(panel(each))), panel):
        lines += ["", f"| {title} | Meaning |", "|---|---|"]
        lines += [f"| {code(usage(parameter))} | {meaning(parameter)} |" for parameter in parameters]
    return "\n".join(lines)


def is_argument(parameter):
    return parameter.param_type_name == "argument"


def panel(parameter):
    return parameter.rich_help_panel or "Argument or option"


def usage(parameter):
    if is_argument(parameter):
        name = parameter.metavar or parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
        return name if parameter.required or name.startswith("[") else f"[{name}]"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar or 'N'}"


def meaning(parameter):
    if parameter.required and not is_argument(parameter):
        return f"{parameter.help} Required."
    if parameter.default is None or parameter.default is False:
        return parameter.help
    return f"{parameter.help} Default: `{parameter.default}`."


def code(text):
    """A bar would end the table's cell, and a star would start an emphasis."""
    return f"<code>{html.escape(text).replace('|', '&#124;').replace('*', '&#42;')}</code>"
