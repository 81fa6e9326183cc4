"""Which kind of feature a column is, from its profile. docs/reference/schema.md states the rules."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dpipe.errors import InputError
from dpipe.ingest.formats.footer import is_total
from dpipe.ingest.formats.header import FILLER
from dpipe.ingest.profiles.profile import MOST_WORDS, Profile, merge
from dpipe.ingest.schema.codes import are_digit_codes
from dpipe.ingest.schema.profiled_column import (
    ProfiledColumn,
    count_words,
    first_text,
    not_a_number,
    word_of_spelling,
)
from dpipe.ingest.schema.scales import find_order
from dpipe.ingest.schema.typed import TableColumn, find_category_order, find_zone
from dpipe.ingest.sources.source import UNNAMED
from dpipe.messages import declare, listed, merged_note
from dpipe.space.features.feature import Feature
from dpipe.space.numbers import CURRENCIES, is_plain, readings
from dpipe.space.schema import Roles
from dpipe.space.times import dates as moments
from dpipe.space.values import MISSING
from dpipe.space.vocabulary import are_flags

# With fewer rows than this, a column of distinct values is no sign of an id.
LEAST_ROWS_FOR_ID = 20
NEARLY_ALL = 0.9
# Up to so many distinct numbers among words are taken for categories, as in 2, 4, more.
FEW_NUMBERS = 12
MANY_NUMBERS = 200
# Up to so many distinct words among many amounts are remarks, such as "Varies with device".
FEW_PHRASES = 3
# So many distinct sentences are free text, however often they repeat.
MANY_SENTENCES = 1000
# The years 2000 to 2035, as spreadsheets count days.
SERIAL_DAYS = (36_526, 49_674)

named_like_id = re.compile(r"(?i:(^|[\W_])(id|nbr|code|zip)$|^(index|row|unnamed: \d+)$)|[a-z]I[Dd]$").search

# A number with a unit, a magnitude or a bound, in whatever form: $1.2M, 10k+, <5.
_like_amount = re.compile(rf"[<>≤≥~]?=? ?-?[{CURRENCIES}]? ?[0-9][0-9., ]*([A-Za-z]{{1,7}}|%)?\+?").fullmatch


@dataclass(frozen=True)
class ColumnKind:
    features: tuple[Feature, ...] = ()
    left_out: str = ""  # why there is no feature
    warning: str = ""


def find_features(name: str, tables: Sequence[TableColumn], roles: Roles) -> ColumnKind:
    finding = _find(name, tables, roles)
    said = {"weight": roles.distance.get(name), "missing": roles.missing_in(name)}
    return replace(finding, features=tuple(replace(feature, **said) for feature in finding.features))  # type: ignore[arg-type]


def _find(name: str, tables: Sequence[TableColumn], roles: Roles) -> ColumnKind:
    profile = merge([table.profile for table in tables])
    # Every add comes here, and so many plain numbers are numbers however they are spelled.
    are_numbers = not (profile.text or profile.padded) and len(profile.words or ()) > MANY_NUMBERS
    words = None if are_numbers and profile.high > profile.low else count_words(profile)
    if words is not None and not any(word.strip(FILLER) for word in words):
        return ColumnKind(left_out="empty")
    column = ProfiledColumn(name, profile, text_model=roles.text_model)
    if name in roles.ordered:
        return ColumnKind(
            ProfiledColumn(name, profile, ordered_words=roles.ordered[name]).features("ordered")
        )
    if roles.kinds.get(name) == "date" or (name in roles.zones and name not in roles.kinds):
        zone = roles.zones.get(name) or find_zone(name, tables)
        return ColumnKind(ProfiledColumn(name, profile, zone).features("date"))
    if name in roles.kinds:
        return ColumnKind(column.features(roles.kinds[name]))
    if len(words or ()) == 1 or (profile.numbers == profile.rows and profile.low == profile.high):
        return ColumnKind(left_out="constant")
    if name.startswith(UNNAMED) and profile.missing and 2 * profile.missing.count > profile.rows:
        return ColumnKind(left_out="unnamed and mostly empty")
    if words is not None and are_flags(word for word in words if word.lower() not in MISSING):
        return ColumnKind(column.features("flag"))
    if order := find_category_order(name, tables):
        return ColumnKind(ProfiledColumn(name, profile, ordered_words=order).features("ordered"))
    if roles.finds_embeddings and _holds_vectors(profile, words):
        return ColumnKind(column.features("vector"))
    if roles.finds_embeddings and _holds_prose(profile, words):
        return ColumnKind(column.features("text"))
    if _holds_dates(profile):
        features = ProfiledColumn(name, profile, find_zone(name, tables)).features("date")
        return ColumnKind(features) if features[0].high > features[0].low else ColumnKind(left_out="constant")
    if are_digit_codes(profile):
        return _among_codes(name, profile, words)
    if not profile.text and profile.high > profile.low:
        return _among_numbers(name, profile)
    return _among_text(name, profile, words)


def _among_numbers(name: str, profile: Profile) -> ColumnKind:
    features = ProfiledColumn(name, profile).features("number")
    keep = f"To use it as a number, {declare(name, 'number')}."
    if profile.whole and profile.rows >= LEAST_ROWS_FOR_ID:
        gapless = profile.rising and profile.high - profile.low < profile.rows
        distinct = profile.rising or len(profile.words or ()) == profile.rows
        if (gapless and profile.low in (0, 1)) or (distinct and named_like_id(name)):
            what = "a row counter" if profile.rising else "an id"
            return ColumnKind(left_out=what, warning=f"{name!r} is left out: it looks like {what}. {keep}")
        if profile.rising:
            advice = "If it numbers the rows, name it in --id or --ignore."
            return ColumnKind(
                features, warning=f"{name!r} is used as a number, but rises on every row. {advice}"
            )
    if profile.whole and named_like_id(name):
        return ColumnKind(
            features,
            warning=f"{name!r} is used as a number, but is named like an id. If its values are categories, "
            f"{declare(name, 'word')}; if they name people or things, use --group or --ignore.",
        )
    if profile.whole and SERIAL_DAYS[0] <= profile.low <= profile.high <= SERIAL_DAYS[1]:
        advice = "If it holds dates, save them as dates, so that their weekdays and seasons count too."
        return ColumnKind(
            features, warning=f"{name!r} is used as a number, but may be a spreadsheet's days. {advice}"
        )
    if profile.missing and any(word.lower() == "none" for word in profile.words or ()):
        advice = "If it means zero, write 0."
        return ColumnKind(features, warning=f"{name!r} holds numbers, so its None counts as empty. {advice}")
    return ColumnKind(features)


def _share_of(shape: str, profile: Profile) -> float:
    """Of the cells that are filled."""
    return profile.text[shape].count / (profile.numbers + profile.text_count) if shape in profile.text else 0


def _holds_vectors(profile: Profile, words: Counter[str] | None) -> bool:
    """A few lists that repeat are categories, such as ranges."""
    are_categories = words is not None and len(words) <= min(FEW_NUMBERS, profile.text_count / 2)
    return _share_of("list", profile) >= NEARLY_ALL and not are_categories


def _holds_prose(profile: Profile, words: Counter[str] | None) -> bool:
    """Sentences that keep repeating are categories with long names."""
    least = max(LEAST_ROWS_FOR_ID, min(MANY_SENTENCES, profile.text_count / 2))
    return _share_of("prose", profile) >= 0.5 and (words is None or len(words) >= least)


def _holds_dates(profile: Profile) -> bool:
    """Whether most cells do, counting those such as 01/02/2024 whose order is not settled."""
    dates = profile.text["date"].count if "date" in profile.text else 0
    if (days := profile.text.get("day")) and moments.readings(days.text):
        dates += days.count
    return 2 * dates > profile.numbers + profile.text_count


def _among_codes(name: str, profile: Profile, words: Counter[str] | None) -> ColumnKind:
    if words is None or _hardly_repeat(words):
        return _too_varied(name, words)
    assert profile.padded
    return ColumnKind(
        ProfiledColumn(name, profile).features("word"),
        warning=f"{name!r} is read as unordered words, because of leading zeros as in "
        f"{profile.padded.text!r}. If it holds amounts, {declare(name, 'number')}.",
    )


def _hardly_repeat(words: Counter[str]) -> bool:
    typed = words.total() - words[""]
    return typed >= LEAST_ROWS_FOR_ID and len(words.keys() - {""}) >= NEARLY_ALL * typed


def _too_varied(name: str, words: Counter[str] | None) -> ColumnKind:
    as_text = "If it is free text, name it in --text."
    if words is None:
        reason = f"more than {MOST_WORDS:,} distinct values"
        return ColumnKind(
            left_out=reason, warning=f"{name!r} is left out: it has {reason}, as ids do. {as_text}"
        )
    return ColumnKind(
        left_out="an id or free text",
        warning=f"{name!r} is left out: nearly all its values differ, as ids do. {as_text} "
        f"To use its values as categories, {declare(name, 'word')}.",
    )


def _refuse_amounts(name: str, profile: Profile, words: Counter[str]) -> None:
    """Many amounts that cannot all be read as numbers would lose their order as words."""
    amounts = [word for word in words if _like_amount(word)]
    dressed = [word for word in amounts if not is_plain(word)]
    phrases = [word for word in words if word and not _like_amount(word)]
    if len(dressed) <= FEW_NUMBERS or len(phrases) > max(FEW_PHRASES, (1 - NEARLY_ALL) * len(amounts)):
        return
    if not profile.text_count > sum(words[phrase] for phrase in phrases):
        raise not_a_number(name, profile)
    beside = f", beside {listed(phrases, 3)}" if phrases else ""
    raise InputError(
        f"The column {name!r} holds amounts such as {listed(dressed[:3])}{beside}, which cannot all be read "
        f"as numbers in one unit. Write them as in 1234.5; or, for categories, {declare(name, 'word')}."
    )


def _among_text(name: str, profile: Profile, words: Counter[str] | None) -> ColumnKind:
    filled = profile.numbers + profile.text_count
    shares = Counter({shape: cells.count / filled for shape, cells in profile.text.items()})
    if shares["thousands"] and shares["thousands"] + profile.numbers / filled >= NEARLY_ALL:
        raise not_a_number(name, profile)
    warning = _check_mixture(name, profile, words) if profile.numbers and profile.text else ""
    many = words is None or len(words) > FEW_NUMBERS
    if many and shares["unit"] and shares["unit"] + profile.numbers / filled >= NEARLY_ALL:
        raise not_a_number(name, profile)
    _refuse_amounts(name, profile, words or Counter())
    if words is None or _hardly_repeat(words):
        return _too_varied(name, words)
    if totals := [word for word in words if is_total([word])]:
        warning = f"{name!r} has the word {totals[0]!r}. If such rows sum the others, remove them."
    warning = warning or merged_note(name, word_of_spelling(profile))
    if order := find_order(words.keys() - {""}):
        return ColumnKind(
            ProfiledColumn(name, profile, ordered_words=order).features("ordered"), warning=warning
        )
    return ColumnKind(ProfiledColumn(name, profile).features("word"), warning=warning)


def _check_mixture(name: str, profile: Profile, words: Counter[str] | None) -> str:
    """Numbers among text are categories only where the text is too common or too regular to be a slip."""
    share = profile.text_count / (profile.text_count + profile.numbers)
    first = first_text(profile)
    if words is None:
        if share <= 0.5:
            raise not_a_number(name, profile)
        return ""
    texts = sum(bool(word) and not readings(word) for word in words)
    few_numbers = sum(word.lower() not in MISSING for word in words) - texts <= FEW_NUMBERS
    if share > 0.5 and (few_numbers or texts > 3):
        return ""
    codes = texts > 1 and profile.text.keys() == {"code"}
    common = profile.text_count > 1 and share >= 0.05 and (few_numbers or texts > FEW_NUMBERS)
    if not (codes or common):
        raise not_a_number(name, profile)
    return (
        f"{name!r} is read as unordered words, because beside its numbers it has text such as {first.text!r} "
        f"({first.source}, row {first.row}). A --schema file can confirm that, or give the words an order."
    )
