"""JSON that is safe inside a script element. It is ASCII, so a character is a byte."""

import json
from collections.abc import Sequence
from itertools import accumulate

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup


def as_script(value: object) -> Markup:
    return htmlsafe_json_dumps(value, json.dumps, separators=(",", ":"), allow_nan=False)


def fitting(points: Sequence[Markup], room: int) -> list[Markup]:
    """The first that fit, with a comma each."""
    ends = accumulate(len(point) + 1 for point in points)
    return [point for point, end in zip(points, ends, strict=True) if end <= room]
