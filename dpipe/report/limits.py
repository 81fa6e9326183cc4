"""How much the page shows. All but the map's points is capped here, and they get the bytes that are left."""

import numpy as np

PAGE_BYTES = 9_500_000
EPSILONS = 8
LEVELS = 16
PARTS = 12
# assets/page.css has a class for each.
COLOURS = 30
# A part with more values has no confusion matrix, which would be too wide to read.
MATRIX_VALUES = 10
MISTAKES = 100
OPEN_MISTAKES = 8
UNDRAWN_VALUES = 10
COMPONENTS = 8
# Usual values in the whole table of groups. The largest tree still gets eight parts a group.
USUAL_VALUES = 4096
WEIGHTS = 20
CELLS = 12
# The further columns that the map can be coloured by, and the bytes of their legends.
COLUMNS = 200
LEGEND_BYTES = 1_500_000
DOTS = 1000
VERSIONS = 50
WARNINGS = 20
NAME_LENGTH = 60
TEXT_LENGTH = 200
SENTENCE_LENGTH = 600


def clipped(text: object, length: int = NAME_LENGTH) -> str:
    whole = "" if text is None else str(text)
    return whole if len(whole) <= length else whole[: length - 1] + "…"


def spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced places among `count`, with the first and the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most)).tolist()]
