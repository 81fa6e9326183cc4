"""How much the page shows. All but the map's points is capped here, and they get the bytes that are left."""

import numpy as np

PAGE_BYTES = 9_500_000
EPSILONS, LEVELS = 8, 16
PARTS, VALUES = 12, 10
COMPONENTS = 8
GROUP_PARTS = 4
WEIGHTS, CELLS = 20, 12
VERSIONS, WARNINGS = 50, 20
NAME_LENGTH, SENTENCE_LENGTH = 60, 600


def clipped(text: object, length: int = NAME_LENGTH) -> str:
    whole = "" if text is None else str(text)
    return whole if len(whole) <= length else whole[: length - 1] + "…"


def spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced places among `count`, with the first and the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most)).tolist()]
