"""What one cell of a table, or one value of a dictionary, means as a word.

`dpipe.ingest.columns` applies the same rules to whole columns, so the patterns here suit RE2 as well.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal

import numpy as np

from dpipe.space.times.durations import spell_duration

ValueType = Literal["text", "int", "float", "bool"]

SPACES = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff"
WHOLE_WITH_POINT = r"(-?[0-9]+)\.0+"
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
_DASHES = ("-", "--", "–", "—")
# In lower case.
MISSING = frozenset(
    {"", "?", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "+nan", "nat", "null", "(null)", "none", "\\n"}
).union(_SPREADSHEET_ERRORS, _DASHES)
# Among words, None is as likely to be an amount, and Nat to be a name.
_WORDS_TOO = frozenset({"none", "nat"})
FLAG_PAIRS = (
    *(("no", "yes"), ("false", "true"), ("off", "on"), ("n", "y"), ("f", "t"), ("0", "1")),
    *(("nein", "ja"), ("falsch", "wahr"), ("non", "oui"), ("faux", "vrai"), ("no", "sí"), ("não", "sim")),
)
FLAGS = {spelling: float(truth) for pair in FLAG_PAIRS for truth, spelling in enumerate(pair)}
TIME_RULE = "--time needs a time in every row: all numbers, or all dates as in 2024-01-31 14:30:00."
WEIGHT_RULE = "--weight needs numbers of 0 or more, or yes and no. An empty cell weighs 1."

_whole_with_point = re.compile(WHOLE_WITH_POINT).fullmatch
_bytes = re.compile(r"b(['\"])(.*)\1").fullmatch
# An interval as JSON and Arrow hold it, once it has no quotes or spaces.
_interval_record = re.compile(r"\{(?:closed:(\w+),.*,)?left:([^,]+),(?:length:.*,)?right:([^,]+)\}").fullmatch
_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}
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
    if isinstance(value, timedelta | np.timedelta64):
        return spell_duration(value)
    if isinstance(value, np.datetime64):
        is_hour = np.datetime_data(value.dtype)[0] == "h"
        return "" if np.isnat(value) else str(value.astype("M8[m]") if is_hour else value)
    if isinstance(value, bytes | bytearray | memoryview):
        return str(bytes(value))
    if isinstance(value, list | dict | np.ndarray):
        return str(_without_numpy(value))
    return str(value)


def _without_numpy(value: object) -> object:
    """pandas reads Parquet's lists as arrays, which print differently."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list) and set(map(type, value)) != {float}:
        return [_without_numpy(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_numpy(item) for key, item in value.items()}
    return value


def as_word(value: object) -> str:
    """One spelling for what formats spell differently: 7, 7.0 and "7" are one word, and "007" another."""
    text = spell(value)
    if whole := _whole_with_point(text):
        return whole[1]
    return _TRUTHS.get(text, text)


def fold(text: str) -> str:
    """One spelling for what a reader takes for one word, whatever its case, spacing or final stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if folded.startswith(("(", "[", "{")) and folded.endswith((")", "]", "}")):
        return _fold_bracketed(folded)
    if folded.startswith("b") and (found := _bytes(folded)):
        return found[2]
    return folded[:-1] if folded.endswith(".") and folded[-2:-1].isalnum() else folded


def _fold_bracketed(text: str) -> str:
    """One spelling for an interval, a list or a record, as Python, JSON and Arrow write it."""
    text = re.sub(r"""['"]|(?<=[,:]) |(?<=[0-9])\.0+(?![0-9])""", "", text)
    text = re.sub(r"(?<=[,:\[])(null|nan)(?=[,\]}])", "none", text)
    if found := _interval_record(text):
        brackets = _BRACKETS.get(found[1], "(]")
        text = f"{brackets[0]}{found[2]},{found[3]}{brackets[1]}"
    is_tuple = text[0] + text[-1] == "()" and "," in text
    return f"[{text[1:-1].rstrip(',')}]" if is_tuple else text


def word_key(word: str, *, digits: bool = False) -> str:
    """What an unordered word is compared by. A usual spelling of missing is the empty word.

    Among codes of `digits`, 2134 is 02134 from a tool that took it for a number.
    """
    if digits and word.isdigit():
        return word.lstrip("0") or "0"
    lower = word.lower()
    return "" if lower in MISSING and lower not in _WORDS_TOO else fold(word)


def rename(
    names: Sequence[str], known: Sequence[str], aliases: Mapping[str, Sequence[str]] | None = None
) -> list[str]:
    """The names, each spelled as the one among `known` that it stands for, if there is just one.

    `aliases` has other names of some columns. They count only if the column's own name is absent.
    """
    for column, others in (aliases or {}).items():
        keys = list(map(name_key, names))
        if found := [key for key in map(name_key, [column, *others]) if key in keys]:
            place = names.index(column) if column in names else keys.index(found[0])
            names = [*names[:place], column, *names[place + 1 :]]
    absent = set(known).difference(names)
    if not absent:
        return list(names)
    strange = {name: name_key(name) for name in set(names).difference(known)}
    theirs = Counter(strange.values())
    ours = Counter(map(name_key, absent))
    spelled = {key: name for name in absent if ours[key := name_key(name)] == theirs[key] == 1}
    return [spelled.get(strange[name], name) if name in strange else name for name in names]


def name_key(name: str) -> str:
    return re.sub(r"(?<=.)[ _-]", "", fold(name))


def restore(text: str, value_type: ValueType) -> object:
    """The value that `spell` was given."""
    if value_type == "int":
        return int(text)
    if value_type == "float":
        return float(text)
    return text == "true" if value_type == "bool" else text
