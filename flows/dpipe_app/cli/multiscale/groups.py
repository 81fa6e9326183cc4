"""The command that finds a version's groups, and the tree that it prints."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from typer import Option, Typer

from dpipe.extensions.options import GroupOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, Epsilon, MemoryLimit, NoPrefect, Scheduler, Store, Workers
from dpipe_app.cli.running import jobs_on

app = Typer()


@app.command()
def groups(
    store: Store,
    depth: Annotated[int, Option(help="How many times over to cut, from 1 to 8.")] = GroupOptions.depth,
    min_size: Annotated[
        int, Option(help="A group with fewer experiences is not cut.")
    ] = GroupOptions.min_size,
    smoothing: Annotated[
        int, Option(help="Diffusion steps that smooth the Haar functions.")
    ] = GroupOptions.smoothing,
    epsilon: Epsilon = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Cut the experiences into nested groups of like situations, and describe each."""
    from dpipe.extensions.subject import served_subject

    options = GroupOptions(depth=depth, min_size=min_size, smoothing=smoothing, epsilon=epsilon)
    cluster = ClusterOptions(workers, memory_limit, scheduler)
    served_subject(store, epsilon)
    with jobs_on(cluster, no_prefect, "multiscale_") as jobs:
        found = jobs.groups(store, options, cluster)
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
