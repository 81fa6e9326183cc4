"""Which kind of feature a column is, from its profile. docs/reference/schema.md states the rules."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dpipe.errors import InputError
from dpipe.ingest.formats.footer import is_total
from dpipe.ingest.formats.header import FILLER
from dpipe.ingest.schema.codes import are_digit_codes
from dpipe.ingest.schema.profile import MOST_WORDS, Cells, Profile, merge
from dpipe.ingest.schema.scales import find_order
from dpipe.ingest.schema.typed import TableColumn, find_category_order, find_zone
from dpipe.ingest.schema.value_sample import ValueSample
from dpipe.ingest.sources.source import UNNAMED
from dpipe.messages import declare, listed, merged_note, quoted, why_no_date
from dpipe.space import dates as moments
from dpipe.space.column_zones import fits
from dpipe.space.dates import DAY, YEAR, Aspect
from dpipe.space.numbers import CURRENCIES, as_flag, is_plain, readings
from dpipe.space.schema import Feature, Roles
from dpipe.space.values import MISSING, as_word, fold, word_key
from dpipe.space.vocabulary import are_flags
from dpipe.space.zones import offset_at

# With fewer rows than this, a column of distinct values is no sign of an id.
LEAST_ROWS_FOR_ID = 20
NEARLY_ALL = 0.9
# Up to so many distinct numbers among words are taken for categories, as in 2, 4, more.
FEW_NUMBERS = 12
# Up to so many distinct words among many amounts are remarks, such as "Varies with device".
FEW_PHRASES = 3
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
    words = _words(profile)
    if words is not None and not any(word.strip(FILLER) for word in words):
        return ColumnKind(left_out="empty")
    if name in roles.ordered:
        return ColumnKind((_ordered(name, profile, roles.ordered[name]),))
    if roles.kinds.get(name) == "date" or (name in roles.zones and name not in roles.kinds):
        return ColumnKind(_dates(name, profile, roles.zones.get(name) or find_zone(name, tables)))
    if name in roles.kinds:
        build = {"number": _number, "flag": _flag, "word": _word, "code": _code}[roles.kinds[name]]
        return ColumnKind((build(name, profile),))
    if len(words or ()) == 1 or (profile.numbers == profile.rows and profile.low == profile.high):
        return ColumnKind(left_out="constant")
    if name.startswith(UNNAMED) and profile.missing and 2 * profile.missing.count > profile.rows:
        return ColumnKind(left_out="unnamed and mostly empty")
    if words is not None and are_flags(word for word in words if word.lower() not in MISSING):
        return ColumnKind((_flag(name, profile),))
    if order := find_category_order(name, tables):
        return ColumnKind((_ordered(name, profile, order),))
    if _holds_dates(profile):
        features = _dates(name, profile, find_zone(name, tables))
        return ColumnKind(features) if features[0].high > features[0].low else ColumnKind(left_out="constant")
    if are_digit_codes(profile):
        return _among_codes(name, profile, words)
    if not profile.text and profile.high > profile.low:
        return _among_numbers(name, profile)
    return _among_text(name, profile, words)


def _spellings(profile: Profile) -> dict[str, str]:
    """For each spelling, the word that it is read as: the commonest of those that look like it."""
    alike: dict[str, Counter[str]] = {}
    digits = are_digit_codes(profile)
    for spelling, count in (profile.words or {}).items():
        alike.setdefault(word_key(as_word(spelling), digits=digits), Counter())[spelling] = count
    commonest = {key: key and as_word(max(counts, key=counts.__getitem__)) for key, counts in alike.items()}
    return {spelling: commonest[key] for key, counts in alike.items() for spelling in counts}


def _words(profile: Profile) -> Counter[str] | None:
    if profile.words is None:
        return None
    words: Counter[str] = Counter()
    for spelling, word in _spellings(profile).items():
        words[word] += profile.words[spelling]
    return words


def _among_numbers(name: str, profile: Profile) -> ColumnKind:
    features = (_number(name, profile),)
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
    if any(word.lower() == "none" for word in profile.words or ()):
        advice = "If it means zero, write 0."
        return ColumnKind(features, warning=f"{name!r} holds numbers, so its None counts as empty. {advice}")
    return ColumnKind(features)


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
        (_word(name, profile),),
        warning=f"{name!r} is read as unordered words, because of leading zeros as in "
        f"{profile.padded.text!r}. If it holds amounts, {declare(name, 'number')}.",
    )


def _hardly_repeat(words: Counter[str]) -> bool:
    typed = words.total() - words[""]
    return typed >= LEAST_ROWS_FOR_ID and len(words.keys() - {""}) >= NEARLY_ALL * typed


def _too_varied(name: str, words: Counter[str] | None) -> ColumnKind:
    if words is None:
        reason = f"more than {MOST_WORDS:,} distinct values"
        return ColumnKind(
            left_out=reason, warning=f"{name!r} is left out: it has {reason}, as ids or notes do."
        )
    return ColumnKind(
        left_out="an id or free text",
        warning=f"{name!r} is left out: nearly all its values differ, as ids or notes do. "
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
    warning = warning or merged_note(name, _spellings(profile))
    if order := find_order(words.keys() - {""}):
        return ColumnKind((_ordered(name, profile, order),), warning=warning)
    return ColumnKind((_word(name, profile),), warning=warning)


def _check_mixture(name: str, profile: Profile, words: Counter[str] | None) -> str:
    """Numbers among text are categories only where the text is too common or too regular to be a slip."""
    share = profile.text_count / (profile.text_count + profile.numbers)
    first = _first_text(profile)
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


def _first_text(profile: Profile) -> Cells:
    return next(iter(profile.text.values()))


def not_a_number(name: str, profile: Profile) -> InputError:
    if first := profile.text.get("thousands"):
        return InputError(
            f"{first.place(name)} has {first.text!r}, and nothing shows whether that is a fraction or "
            "thousands. Give the decimal mark, with --decimal . or --decimal , or, for categories, "
            f"{declare(name, 'word')}."
        )
    first = _first_text(profile)
    if (found := readings(first.text)) and (not found.unit or profile.text_count > 1 or " " in first.text):
        return InputError(
            f"{first.place(name)} has {first.text!r}, but not all the column's numbers have the same unit. "
            f"Write them all in one; or, for categories, {declare(name, 'word')}."
        )
    others = f", and {profile.text_count - 1:,} more like it" if profile.text_count > 1 else ""
    return InputError(f"{first.place(name)} has {first.text!r} among numbers{others}. {_mends(name, first)}")


def _mends(name: str, stray: Cells) -> str:
    if is_total([stray.text]):
        return "Remove the rows that sum others."
    near_top = " If that row holds units, delete it; if it is the header, give --header." * (stray.row <= 3)
    return (
        f"Correct the cell; or give --missing={quoted(stray.text)} if it means unknown; or, for categories, "
        f"{declare(name, 'word')}.{near_top}"
    )


def check_dates(name: str, profile: Profile) -> None:
    if first := profile.text.get("day"):
        raise InputError(f"{first.place(name)} has {first.text!r}, {why_no_date(first.text)}")
    if first := next((cells for shape, cells in profile.text.items() if shape != "date"), None):
        raise InputError(
            f"{first.place(name)} has {first.text!r} among dates or times. {_mends(name, first)}"
        )
    if profile.numbers:
        raise InputError(
            f"The column {name!r} has numbers, such as {profile.low:g}, among dates or times. Write them as "
            f"dates; or give --missing={profile.low:g} if that means unknown."
        )


def _dates(name: str, profile: Profile, zone: str) -> tuple[Feature, ...]:
    """The date itself, and each cycle that the column has been through."""
    check_dates(name, profile)
    if (span := profile.span) is None:
        return ()
    if not fits(zone, profile.offsets):
        # The span is of the clocks as they are written, and some are another zone's.
        ends = [instant + offset_at(instant, zone) for instant, _ in profile.offsets]
        span = replace(span, low=min(span.low, *ends), high=max(span.high, *ends))
    empty = profile.rows - profile.text_count
    mean = min(max(span.total / profile.text_count, span.low), span.high)
    whole = Feature(name, "date", span.low, span.high, mean, empty=empty, zone=zone)
    date = _without_far(whole, profile.sample, profile.text_count)
    cycles: dict[Aspect, bool] = {
        "weekday": date.high - date.low >= 14 * DAY,
        **dict.fromkeys(("0h to 12h", "6h to 18h"), span.latest_hour > span.earliest_hour),
        **dict.fromkeys(("January to July", "April to October"), date.high - date.low > YEAR),
    }
    return date, *(
        replace(whole, name=f"{name} ({aspect})", low=low, high=high, mean=(low + high) / 2, aspect=aspect)
        for aspect, applies in cycles.items()
        for low, high in [(0.0, 6.0) if aspect == "weekday" else (-1.0, 1.0)]
        if applies
    )


def _number(name: str, profile: Profile) -> Feature:
    if profile.text:
        raise not_a_number(name, profile)
    mean = min(max(profile.total / max(1, profile.numbers), profile.low), profile.high)
    empty = profile.missing.count if profile.missing else 0
    return _without_far(
        Feature(name, "number", profile.low, profile.high, mean, empty=empty), profile.sample, profile.numbers
    )


def _without_far(feature: Feature, sample: ValueSample, cells: int) -> Feature:
    """A few far values, such as a code for unknown, must not squeeze all the others together."""
    if (bulk := sample.bulk(cells)) is None:
        return feature
    return replace(feature, low=bulk.low, high=bulk.high, mean=bulk.mean, extremes=feature.bounds)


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
    ranks = {key: rank for rank, word in enumerate(order) for key in (fold(word), word)}
    counts = [0] * len(order)
    for word, count in _as_typed(name, profile).items():
        if (rank := ranks.get(word, ranks.get(fold(word)))) is not None:
            counts[rank] += count
        elif word.lower() not in MISSING:
            raise InputError(
                f"The column {name!r} holds {word!r}, which is not among its ordered words "
                f"({listed(order, 20)}). List them all under [ordered] in a --schema file, or correct the "
                "table."
            )
    cells = sum(counts)
    top = len(order) - 1.0
    mean = math.fsum(rank * count for rank, count in enumerate(counts)) / cells if cells else top / 2
    return Feature(name, "ordered", 0.0, top, mean, order, empty=profile.rows - cells)


def _word(name: str, profile: Profile) -> Feature:
    words = _counted(name, profile)
    return Feature(name, "word", words=tuple(words), empty=words[""], digits=are_digit_codes(profile))


def _code(name: str, profile: Profile) -> Feature:
    words = _as_typed(name, profile)
    return Feature(name, "word", words=tuple(words), empty=words[""], exact=True)


def _as_typed(name: str, profile: Profile) -> Counter[str]:
    _counted(name, profile)
    words: Counter[str] = Counter()
    for spelling, count in (profile.words or {}).items():
        words[as_word(spelling)] += count
    return words


def _counted(name: str, profile: Profile) -> Counter[str]:
    words = _words(profile)
    if words is None:
        raise InputError(
            f"The column {name!r} has too many distinct values to be read as words. "
            "Merge them into fewer, or leave it out with --ignore."
        )
    return words
