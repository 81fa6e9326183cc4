"""The groups as a picture: each below its parent, coloured by the usual value of one part of the action."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpipe.extensions.groups.hierarchy import Group, Hierarchy
from dpipe.report import limits
from dpipe.report.palette import Symbol, legend_of, symbol_of
from dpipe.space.schema import Part
from dpipe.space.vocabulary import UNKNOWN_ACTION


@dataclass(frozen=True)
class IcicleBlock:
    group: Group
    start: int  # the experiences to its left
    styles: list[str]  # one for each part


@dataclass(frozen=True)
class Icicle:
    blocks: list[IcicleBlock]
    legends: list[tuple[str, list[Symbol]]]  # each part's name and legend

    @property
    def first_shown(self) -> int:
        """The part whose usual value differs most between the groups."""
        return max(range(len(self.legends)), key=lambda index: len(self.legends[index][1]), default=0)


def draw_icicle(hierarchy: Hierarchy, parts: Sequence[Part]) -> Icicle:
    usual = [(part, _usual_codes(hierarchy, part)) for part in parts[: limits.PARTS]]
    blocks: dict[int, IcicleBlock] = {}
    for group in hierarchy.groups:
        number = group.number
        start = 0
        if number > 1:
            start = blocks[number // 2].start + (blocks[number - 1].group.size if number % 2 else 0)
        blocks[number] = IcicleBlock(
            group, start, [symbol_of(part, codes[number]).style for part, codes in usual]
        )
    legends = [(limits.clipped(part.name), legend_of(part, codes.values())) for part, codes in usual]
    return Icicle(list(blocks.values()), legends)


def _usual_codes(hierarchy: Hierarchy, part: Part) -> dict[int, int]:
    """The code of each group's most common value, by the group's number."""
    codes = {value: code for code, value in enumerate(part.values)}
    return {
        group.number: next(
            (codes[usual.value] for usual in group.actions if usual.part == part.name), UNKNOWN_ACTION
        )
        for group in hierarchy.groups
    }
