"""The data that assets/map.js draws: as many of the sampled experiences as fit in a number of bytes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import accumulate
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from dpipe.report import limits
from dpipe.report.atlas import Atlas
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe_storage.experiences.batches import Experiences
from dpipe_storage.experiences.contents import Batch

MOST_POINTS = 3000
FEWEST_POINTS = 300
# A row is read with all its cells, so a wide table gets fewer points.
READ_CELLS = 3_000_000
READ_ROWS = 100


def sample_size(batches: Sequence[Batch]) -> int:
    columns = max(len(batch.columns) for batch in batches)
    return min(MOST_POINTS, max(FEWEST_POINTS, READ_CELLS // columns))


def describe_map(
    atlas: Atlas, sizes: dict[int, int], levels: Sequence[int], level: int, columns: Sequence[str]
) -> dict[str, Any]:
    """All but the points. `level` is the one to start at."""
    shown = sorted({level, *(levels[index] for index in limits.spread(len(levels), limits.LEVELS))})
    components = [
        {
            "label": label,
            "experiences": size,
            "coordinates": atlas.coordinates_of(label).tolist(),
            "scales": [_rounded(atlas.scale(label, t)) for t in shown],
        }
        for label, size in sizes.items()
    ]
    return {
        "levels": shown,
        "start": shown.index(level),
        "components": components,
        "parts": [{"name": c.name, "legend": list(map(asdict, c.legend))} for c in atlas.colourings],
        "columns": [limits.clipped(name) for name in columns],
    }


def points_of(atlas: Atlas, schema: Schema, stored: Experiences, columns: Sequence[str]) -> list[Markup]:
    """Each drawn experience as JSON that is safe inside a script element."""
    drawn = atlas.drawn
    sources, numbers = stored.source(drawn.experiences)
    cells = dict(_cells(atlas, stored, columns))
    parts = schema.parts[: len(atlas.colourings)]
    return [
        as_script(
            {
                "source": limits.clipped(sources[row]),
                "row": int(numbers[row]),
                "component": int(drawn.components[row]),
                "symbols": [int(colouring.symbols[row]) for colouring in atlas.colourings],
                # Two values may read alike once they are clipped.
                "codes": drawn.actions[row, : len(parts)].tolist(),
                "action": [
                    limits.clipped(part.values[code]) if code >= 0 else None
                    for part, code in zip(parts, drawn.actions[row].tolist(), strict=False)
                ],
                "cells": cells[row],
                "psi": _rounded(atlas.psi[row]),
            }
        )
        for row in range(len(drawn.experiences))
    ]


def fitting(points: Sequence[Markup], room: int) -> list[Markup]:
    """The first that fit, with a comma each. They are ASCII, so a character is a byte."""
    ends = accumulate(len(point) + 1 for point in points)
    return [point for point, end in zip(points, ends, strict=True) if end <= room]


def as_script(value: object) -> Markup:
    return htmlsafe_json_dumps(value, json.dumps, separators=(",", ":"), allow_nan=False)


def _cells(atlas: Atlas, stored: Experiences, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """A few rows at a time and in their stored order, so that long cells never pile up."""
    order = atlas.drawn.experiences.argsort()
    for rows in np.array_split(order, -(-len(order) // READ_ROWS)):
        for row, typed in zip(rows.tolist(), stored.take(atlas.drawn.experiences[rows]), strict=True):
            yield row, [limits.clipped(typed.get(name)) for name in columns]


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]
