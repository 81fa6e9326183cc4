"""Which kind of feature a column is, from its profile. docs/tables.md states these rules for users."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass

from dpipe.errors import InputError
from dpipe.ingest.names import lookalike_warning
from dpipe.ingest.profile import MOST_WORDS, Cells, Profile
from dpipe.space.schema import Feature, Kind, Roles
from dpipe.space.values import FLAG_PAIRS, FLAGS, MISSING, as_flag, as_number, as_word

# With fewer rows than this, a column of distinct values is no sign of an id.
LEAST_ROWS_FOR_ID = 20
NEARLY_ALL = 0.9
# Up to so many distinct numbers among words are taken for categories, as in 2, 4, more.
FEW_NUMBERS = 12

named_like_id = re.compile(r"(?i:(^|[\W_])(id|nbr|code|zip)$|^(index|row|unnamed: \d+)$)|[a-z]I[Dd]$").search


@dataclass(frozen=True)
class Finding:
    feature: Feature | None = None
    left_out: str = ""  # why there is no feature
    warning: str = ""


def find_feature(name: str, profile: Profile, roles: Roles) -> Finding:
    words = _words(profile)
    if words is not None and words.keys() == {""}:
        return Finding(left_out="empty")
    if name in roles.ordered:
        return Finding(_ordered(name, profile, roles.ordered[name]))
    if name in roles.kinds:
        build = {"number": _number, "flag": _flag, "word": _word}[roles.kinds[name]]
        return Finding(build(name, profile))
    if len(words or ()) == 1 or (profile.numbers == profile.rows and profile.low == profile.high):
        return Finding(left_out="constant")
    if words is not None and _are_flags(words):
        return Finding(_flag(name, profile))
    if not profile.text and profile.high > profile.low:
        return _among_numbers(name, profile)
    if not profile.text and words is not None and all(word.lower() in MISSING - {"none"} for word in words):
        return Finding(left_out="empty")
    return _among_text(name, profile, words)


def declare(name: str, kind: Kind) -> str:
    return f'put {json.dumps(name, ensure_ascii=False)} = "{kind}" under [kinds] in a --schema file'


def _words(profile: Profile) -> Counter[str] | None:
    if profile.words is None:
        return None
    words: Counter[str] = Counter()
    for spelling, count in profile.words.items():
        words[as_word(spelling)] += count
    return words


def _are_flags(words: Counter[str]) -> bool:
    spellings = {word.lower() for word in words} - MISSING
    if {FLAGS.get(spelling) for spelling in spellings} != {0.0, 1.0}:
        return False
    # Letters from different pairs, such as T, N and F, are more likely the initials of three categories.
    letters = {spelling for spelling in spellings if len(spelling) == 1}
    return any(letters.issubset(pair) for pair in FLAG_PAIRS)


def _among_numbers(name: str, profile: Profile) -> Finding:
    feature = _number(name, profile)
    keep = f"To use it as a number, {declare(name, 'number')}."
    if profile.whole and profile.rows >= LEAST_ROWS_FOR_ID:
        gapless = profile.rising and profile.high - profile.low < profile.rows
        distinct = profile.rising or len(profile.words or ()) == profile.rows
        if (gapless and profile.low in (0, 1)) or (distinct and named_like_id(name)):
            what = "a row counter" if profile.rising else "an id"
            return Finding(left_out=what, warning=f"{name!r} is left out: it looks like {what}. {keep}")
        if profile.rising:
            advice = "If it numbers the rows, name it in --id or --ignore."
            return Finding(feature, warning=f"{name!r} is used as a number, but rises on every row. {advice}")
    if profile.whole and named_like_id(name):
        return Finding(
            feature,
            warning=f"{name!r} is used as a number, but is named like an id. If its values are categories, "
            f"{declare(name, 'word')}; if they name people or things, use --group or --ignore.",
        )
    if any(word.lower() == "none" for word in profile.words or ()):
        advice = "If it means zero, write 0."
        return Finding(feature, warning=f"{name!r} holds numbers, so its None counts as empty. {advice}")
    return Finding(feature)


def _among_text(name: str, profile: Profile, words: Counter[str] | None) -> Finding:
    filled = profile.numbers + profile.text_count
    shares = Counter({shape: cells.count / filled for shape, cells in profile.text.items()})
    if shares["comma"] and shares["comma"] + profile.numbers / filled >= NEARLY_ALL:
        first = profile.text["comma"]
        raise InputError(
            f"{first.place(name)} has {first.text!r}, which looks like a number with a decimal comma or "
            "separated thousands. Save numbers as in 1234.5; or, if these are categories, "
            f"{declare(name, 'word')}."
        )
    keep = f"To use its values as categories, {declare(name, 'word')}."
    if shares["iso"] + shares["date"] >= NEARLY_ALL:
        advice = "If it orders the rows, name it in --time."
        return Finding(
            left_out="dates or times",
            warning=f"{name!r} is left out: it holds dates or times. {advice} {keep}",
        )
    warning = _check_mixture(name, profile, words) if profile.numbers and profile.text else ""
    dressed = shares["unit"] + shares["signed"]
    many = words is None or len(words) > FEW_NUMBERS
    if many and dressed and dressed + profile.numbers / filled >= NEARLY_ALL:
        first = profile.text.get("unit") or profile.text["signed"]
        raise InputError(
            f"{first.place(name)} has {first.text!r}, which looks like a number with a unit or odd sign. "
            f"Save numbers as in -12.5; or, if these are categories, {declare(name, 'word')}."
        )
    if words is None:
        reason = f"more than {MOST_WORDS:,} distinct values"
        return Finding(left_out=reason, warning=f"{name!r} is left out: it has {reason}, as ids or notes do.")
    typed = profile.rows - words[""]
    if typed >= LEAST_ROWS_FOR_ID and len(words.keys() - {""}) >= NEARLY_ALL * typed:
        return Finding(
            left_out="an id or free text",
            warning=f"{name!r} is left out: nearly all its values differ, as ids or notes do. {keep}",
        )
    return Finding(_word(name, profile), warning=warning or lookalike_warning(name, words))


def _check_mixture(name: str, profile: Profile, words: Counter[str] | None) -> str:
    """Numbers among text are categories only where the text is too common or too regular to be a slip."""
    share = profile.text_count / (profile.text_count + profile.numbers)
    first = next(iter(profile.text.values()))
    if words is None:
        if share <= 0.5:
            raise _not_a_number(name, profile, first)
        return ""
    texts = sum(as_number(word) is None for word in words)
    few_numbers = sum(word.lower() not in MISSING for word in words) - texts <= FEW_NUMBERS
    if share > 0.5 and (few_numbers or texts > 3):
        return ""
    codes = texts > 1 and profile.text.keys() == {"code"}
    common = profile.text_count > 1 and share >= 0.05 and (few_numbers or texts > FEW_NUMBERS)
    if not (codes or common):
        raise _not_a_number(name, profile, first)
    return (
        f"{name!r} is read as unordered words, because beside its numbers it has text such as {first.text!r} "
        f"({first.source}, row {first.row}). A --schema file can confirm that, or give the words an order."
    )


def _not_a_number(name: str, profile: Profile, first: Cells) -> InputError:
    others = f", and {profile.text_count - 1:,} more like it" if profile.text_count > 1 else ""
    return InputError(
        f"{first.place(name)} has {first.text!r} among numbers{others}. Correct or empty the cell; "
        f"or, if the column holds categories, {declare(name, 'word')}."
    )


def _number(name: str, profile: Profile) -> Feature:
    if profile.text:
        raise _not_a_number(name, profile, next(iter(profile.text.values())))
    mean = min(max(profile.total / max(1, profile.numbers), profile.low), profile.high)
    empty = profile.missing.count if profile.missing else 0
    return Feature(name, "number", profile.low, profile.high, mean, empty=empty)


def _flag(name: str, profile: Profile) -> Feature:
    words = _counted(name, profile)
    known = {word: count for word, count in words.items() if word.lower() not in MISSING}
    if wrong := [word for word in known if as_flag(word) not in (0.0, 1.0)]:
        raise InputError(
            f"The column {name!r} is declared a flag, but holds {wrong[0]!r}. "
            'Write yes or no there, or declare it a "word".'
        )
    cells = sum(known.values())
    mean = sum(as_flag(word) * count for word, count in known.items()) / cells if cells else 0.5
    return Feature(name, "flag", mean=mean, empty=profile.rows - cells)


def _ordered(name: str, profile: Profile, order: tuple[str, ...]) -> Feature:
    words = _counted(name, profile)
    if wrong := [word for word in words.keys() - order if word.lower() not in MISSING]:
        raise InputError(
            f"The column {name!r} holds {min(wrong)!r}, which is not among its ordered words "
            f"({', '.join(order)}). Add it under [ordered] in the --schema file, or correct the table."
        )
    cells, top = sum(words[word] for word in order), len(order) - 1.0
    mean = math.fsum(rank * words[word] for rank, word in enumerate(order)) / cells if cells else top / 2
    return Feature(name, "ordered", 0.0, top, mean, order, empty=profile.rows - cells)


def _word(name: str, profile: Profile) -> Feature:
    words = _counted(name, profile)
    return Feature(name, "word", words=tuple(words), empty=words[""])


def _counted(name: str, profile: Profile) -> Counter[str]:
    words = _words(profile)
    if words is None:
        raise InputError(
            f"The column {name!r} has too many distinct values to be read as words. "
            "Merge them into fewer, or leave it out with --ignore."
        )
    return words
