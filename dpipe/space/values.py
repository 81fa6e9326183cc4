"""What one cell of a table, or one value of a dictionary, means.

`dpipe.ingest.columns` applies the same rules to whole columns, so the patterns here suit RE2 as well.
"""

import math
import re
from typing import Literal

import numpy as np

ValueType = Literal["text", "int", "float", "bool"]

SPACES = " \t\r\n\xa0"
NUMBER = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
WHOLE_WITH_POINT = r"(-?[0-9]+)\.0+"
# In lower case. They count as empty only where a number, a flag or an ordered word is expected.
MISSING = frozenset(
    {
        "",
        "?",
        "-",
        "--",
        ".",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "<na>",
        "nan",
        "-nan",
        "+nan",
        "null",
        "none",
        "\\n",
    }
)
FLAG_PAIRS = (("no", "yes"), ("false", "true"), ("off", "on"), ("n", "y"), ("f", "t"), ("0", "1"))
FLAGS = {spelling: float(truth) for pair in FLAG_PAIRS for truth, spelling in enumerate(pair)}
TIME_RULE = "--time needs a time in every row: all numbers, or all dates as in 2024-01-31 14:30:00."
WEIGHT_RULE = "--weight needs numbers of 0 or more, or yes and no. An empty cell weighs 1."

_is_number = re.compile(NUMBER, re.IGNORECASE | re.ASCII).fullmatch
_whole_with_point = re.compile(WHOLE_WITH_POINT).fullmatch
_TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def spell(value: object) -> str:
    """A value as text, without the spaces around it. Every kind of null is the empty text."""
    if isinstance(value, str):
        return value.strip(SPACES)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        # Through `str`, a float32 keeps its short spelling: 0.1, not 0.10000000149.
        return "" if math.isnan(value) else repr(float(str(value)))
    # pandas' nulls go by name, because deciding must not import pandas.
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return str(value)


def as_word(value: object) -> str:
    """One spelling for what formats spell differently: 7, 7.0 and "7" are one word, and "007" another."""
    text = spell(value)
    if whole := _whole_with_point(text):
        return whole[1]
    return _TRUTHS.get(text, text)


def as_number(value: object) -> float | None:
    """NaN for a missing value, and None for one that is no number."""
    if isinstance(value, float | np.floating):
        return float(value)
    text = spell(value)
    if _is_number(text):
        return float(text)
    return math.nan if text.lower() in MISSING else None


def as_flag(value: object) -> float:
    """1 for yes, 0 for no and NaN for other words. A number stays itself: 0 and 1 may have been counts."""
    truth = FLAGS.get(spell(value).lower())
    if truth is None:
        truth = as_number(value)
    return math.nan if truth is None else truth


def restore(text: str, value_type: ValueType) -> object:
    """The value that `spell` was given."""
    if value_type == "int":
        return int(text)
    if value_type == "float":
        return float(text)
    return text == "true" if value_type == "bool" else text
