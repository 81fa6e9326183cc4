"""The command that compares two versions."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from dpipe import jobs
from dpipe.errors import counted
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, ReadingOnly, Store, number_or_state, with_options

if TYPE_CHECKING:
    from dpipe.results import CompareResult, Json

app = Typer()
Compared = Annotated[str, Argument(metavar="VERSION", help="A version's number, or a decision's state.")]


@app.command()
@with_options
def compare(
    *,
    store: Store,
    first: Compared,
    second: Compared,
    file: Annotated[
        str | None,
        Argument(help="A table of situations. The default is stored rows that both versions held out."),
    ] = None,
    output: Annotated[
        str | None,
        Option(metavar="FILE", help="A .csv, .jsonl or .parquet file for the rows that change."),
    ] = None,
    reading: ReadingOnly,
    as_json: AsJson = False,
) -> None:
    """Show which decisions change between two versions, and which is right more often."""
    from dpipe_app.progress import show_progress

    with show_progress() as progress:
        host = jobs.Host(ClusterOptions(), progress)
        result = jobs.compare(
            host, store, number_or_state(first), number_or_state(second), file, output, reading
        )
    print(json.dumps(result) if as_json else summarise_comparison(result, file))


def summarise_comparison(result: "CompareResult", file: str | None) -> str:
    names = [f"version {number}" for number in result["versions"]]
    if names[0] == names[1]:
        names = result["states"]
    rows = f"of {file}" if file else "that are hidden from both"
    lines = [
        f"From {names[0]} to {names[1]}, the decision changes in {result['changed']:,} of "
        f"{counted(result['rows'], 'row')} {rows}."
    ]
    if result["overlap"]:
        lines.append(
            f"A version already holds {result['overlap']:,} of these rows, so they do not count towards "
            "which is right."
        )
    for part, own in result["parts"].items():
        lines += ["", f"{part} changes in {counted(own['changed'], 'row')}. {_verdict(own, names)}"]
        for change in own["changes"]:
            before, after = change["values"]
            right = "; right before in {:,}, and after in {:,}".format(*change["right"])
            lines.append(
                f"  {before} → {after}: {counted(change['rows'], 'row')}{right if own['scored'] else ''}"
            )
    return "\n".join(lines)


def _verdict(part: "Json", names: list[str]) -> str:
    from dpipe.report.wording import figure, signed, signed_figure
    from dpipe.selection.intervals import Gain

    if not part["scored"]:
        return "No row can tell which version is right."
    gain = Gain(**part["difference"])
    first, second = part["figures"]
    if part["measure"] == "accuracy":
        measured = f"Its accuracy goes from {first:.1%} to {second:.1%} ({signed(gain)} points)"
        winners = names
    else:
        name = "cost" if part["measure"] == "cost" else "error"
        measured = f"Its mean {name} goes from {figure(first)} to {figure(second)} ({signed_figure(gain)})"
        winners = names[::-1]
    if not (gain.is_clear or gain.is_below(0)):
        return f"{measured}, which is within noise."
    return f"{measured}, so {winners[gain.is_clear]} is better."
