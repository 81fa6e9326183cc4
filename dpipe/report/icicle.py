"""The groups as a picture: each below its parent, coloured by the usual value of the action's first part."""

from collections import Counter
from dataclasses import dataclass

from dpipe.query.groups.hierarchy import Group, Hierarchy
from dpipe.report import limits


@dataclass(frozen=True)
class Block:
    group: Group
    start: int  # the experiences to its left
    style: str


@dataclass(frozen=True)
class Icicle:
    part: str
    blocks: list[Block]
    legend: list[tuple[str, str]]  # a style, and what it stands for


def draw_icicle(hierarchy: Hierarchy, part: str) -> Icicle:
    usual = {
        group.number: each.value for group in hierarchy.groups for each in group.actions if each.part == part
    }
    shown = sorted(value for value, _ in Counter(usual.values()).most_common(limits.VALUES))
    styles = {value: f"value{place}" for place, value in enumerate(shown)}
    blocks: dict[int, Block] = {}
    for group in hierarchy.groups:
        number, start = group.number, 0
        if number > 1:
            start = blocks[number // 2].start + (blocks[number - 1].group.size if number % 2 else 0)
        style = styles.get(usual[number], "other") if number in usual else "unknown"
        blocks[number] = Block(group, start, style)
    used = {block.style for block in blocks.values()}
    further = [each for each in [("other", "another value"), ("unknown", "not known")] if each[0] in used]
    return Icicle(part, list(blocks.values()), [(style, value) for value, style in styles.items()] + further)
