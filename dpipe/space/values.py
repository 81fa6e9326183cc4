"""What one cell of a table, or one value of a dictionary, means as a word.

`dpipe.ingest.columns` applies the same rules to whole columns, so the patterns here suit RE2 as well.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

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


def fold(text: str) -> str:
    """One spelling for what a reader takes for one word, whatever its case, spacing or final stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded[:-1] if folded.endswith(".") and folded[-2:-1].isalnum() else folded


def word_key(word: str) -> str:
    """What an unordered word is compared by. A usual spelling of missing is the empty word."""
    lower = word.lower()
    return "" if lower in MISSING and lower not in _WORDS_TOO else fold(word)


def rename(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """The names, each spelled as the one among `known` that it stands for, if there is just one."""
    absent = set(known).difference(names)
    if not absent:
        return list(names)
    strange = {name: _name_key(name) for name in set(names).difference(known)}
    theirs, ours = Counter(strange.values()), Counter(map(_name_key, absent))
    spelled = {key: name for name in absent if ours[key := _name_key(name)] == theirs[key] == 1}
    return [spelled.get(strange[name], name) if name in strange else name for name in names]


def _name_key(name: str) -> str:
    return re.sub(r"(?<=.)[ _-]", "", fold(name))


def restore(text: str, value_type: ValueType) -> object:
    """The value that `spell` was given."""
    if value_type == "int":
        return int(text)
    if value_type == "float":
        return float(text)
    return text == "true" if value_type == "bool" else text
