"""The `dpipe` command. Heavy imports wait for the command that needs them."""

import io
import sys

from typer import Typer

import dpipe
from dpipe.signals import cleanup_on_signal
from dpipe_app.cli import asking, comparing, fitting, living, multiscale, production, report, tables, upkeep
from dpipe_app.cli.statuses import USER_MISTAKE
from dpipe_app.environment import collecting_seldom

app = Typer(
    help="Learn the geometry of past experiences, and decide new situations by precedent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


for commands in (fitting, asking, comparing, tables, report, living, production, upkeep, multiscale):
    app.add_typer(commands.app)


@collecting_seldom()
def main() -> None:
    # Users' words must print whatever the locale.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        with cleanup_on_signal():
            app()
    except (dpipe.InputError, dpipe.FitError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(USER_MISTAKE)
