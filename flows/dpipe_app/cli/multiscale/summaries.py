"""The extensions' results in plain words, from the objects that `--json` prints."""

from collections.abc import Iterator

from dpipe.errors import counted
from dpipe.extensions.results import GroupsResult, PolicyResult, SplitResult, WaveletsResult


def summarise_wavelets(built: WaveletsResult) -> str:
    graph = (
        f"a coarsened graph, {built['vertices']:,} cells for {built['nodes']:,} nodes, as {built['reason']}"
        if built["reason"]
        else f"the graph itself, of {built['nodes']:,} nodes"
    )
    lines = [
        f"Version {built['version']} has wavelets at ε {built['epsilon']}, to within {built['precision']:g}.",
        f"They are built on {graph}.",
        "",
        f"{'Level':>5} {'Steps':>10} {'Scaling functions':>18} {'Wavelets':>9} {'Entries of the power':>21}",
    ]
    lines += [
        f"{number:>5} {level['steps']:>10,} {level['scaling_functions']:>18,} {level['wavelets']:>9,} "
        f"{level['entries']:>21,}"
        for number, level in enumerate(built["levels"])
    ]
    return "\n".join(lines)


def summarise_groups(found: GroupsResult) -> str:
    return "\n".join(_group_lines(found))


def _group_lines(found: GroupsResult) -> Iterator[str]:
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
        indents = ["   " if number >> up & 1 else "│  " for up in reversed(range(depth))]
        fork = "└─ " if number & 1 else "├─ "
        branch = "".join([*indents[:-1], fork]) if depth else ""
        facts = [f"{counted(group['size'], 'experience')} ({group['size'] / whole:.1%})"]
        if group["dimension"] is not None:
            facts.append(f"dimension {group['dimension']:.1f}")
        usual = ", ".join(
            f"{plain(each['part'])} = {plain(each['value'])} ({each['share']:.0%})"
            for each in group["actions"][:PARTS]
        )
        yield f"{branch}Group {number}: {', '.join(facts)}; {usual or 'no known action'}"
        margin = "".join(indents) + ("│  " if group["cut"] else "   ")
        for trait in group["features"]:
            yield f"{margin}{plain(trait['feature'])}: {plain(trait['here'])} ({plain(trait['sibling'])})"


def summarise_split(done: SplitResult) -> str:
    lines = [
        f"Version {done['version']}, of {done['experiences']:,} experiences and "
        f"{done['bytes'] / 1e6:,.1f} MB, is split into {done['team']}"
    ]
    lines += [
        f"  Agent {agent['agent']}: {agent['experiences']:,} experiences "
        f"({agent['experiences'] / done['experiences']:.1%}), "
        f"{agent['bytes'] / 1e6:,.1f} MB ({agent['bytes'] / done['bytes']:.1%})"
        for agent in done["agents"]
    ]
    return "\n".join([*lines, f"To decide, in Python: dpipe.open_team({done['team']!r}).decide(situation)"])


def summarise_policy(found: PolicyResult) -> str:
    summary = (
        "Version {version} decides by value among {actions} actions, on {size} {basis} at discount "
        "{discount:g}.\nThe policy {outcome} at iteration {iterations}, from {transitions:,} transitions, "
        "{endings:,} of them endings.\nRows without a transition: {cut_short:,} with no next step, and "
        "{incomplete:,} with no action or reward."
    ).format(**found)
    if direct := found["direct"]:
        summary += (
            "\nEvaluated directly, its mean value is {mean_value:.4g}, and the basis is off by {gap:.2g}. "
            "Situations where its action was never tried: {untried:,}."
        ).format(**direct)
    return summary
