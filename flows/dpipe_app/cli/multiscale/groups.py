"""The command that finds a version's groups, and the tree that it prints."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from typer import Typer

from dpipe.extensions.groups.options import GroupOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching

app = Typer()


@app.command()
@with_options
def groups(
    *,
    store: Store,
    options: GroupOptions,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Cut the experiences into nested groups of like situations, and describe each."""
    from dpipe import jobs
    from dpipe.extensions.subject import served_subject

    served_subject(store, options.epsilon)
    with launching(cluster, no_prefect) as launcher:
        found = launcher.run(jobs.groups, store, options)
    print(json.dumps(found) if as_json else "\n".join(_lines(found)))


def _lines(found: Mapping[str, Any]) -> Iterator[str]:
    from dpipe.errors import counted
    from dpipe.report.limits import PARTS, clipped

    def plain(text: str) -> str:
        return "".join(character if character.isprintable() else " " for character in clipped(text))

    count = counted(len(found["groups"]), "group")
    yield f"Version {found['version']} has {count} at ε = {found['epsilon']:g}."
    if len(found["groups"]) > 1:
        yield "In brackets is the other half of the same cut.\n"
    else:
        yield "Nothing was cut: that takes two distinct situations, and --min-size experiences.\n"
    whole = found["groups"][0]["size"]
    for group in found["groups"]:
        number = group["number"]
        depth = group["depth"]
        # An even number is a first child, whose sibling is still to come.
        rails = ["   " if number >> up & 1 else "│  " for up in reversed(range(depth))]
        branch = "".join(rails[:-1]) + ("└─ " if number & 1 else "├─ ") * (depth > 0)
        facts = [f"{counted(group['size'], 'experience')} ({group['size'] / whole:.1%})"]
        if group["dimension"] is not None:
            facts.append(f"dimension {group['dimension']:.1f}")
        usual = ", ".join(
            f"{plain(each['part'])} = {plain(each['value'])} ({each['share']:.0%})"
            for each in group["actions"][:PARTS]
        )
        yield f"{branch}Group {number}: {', '.join(facts)}; {usual or 'no known action'}"
        margin = "".join(rails) + ("│  " if group["cut"] else "   ")
        for trait in group["features"]:
            yield f"{margin}{plain(trait['feature'])}: {plain(trait['here'])} ({plain(trait['sibling'])})"
