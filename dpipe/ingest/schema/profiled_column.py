"""A column's profile, read as numbers, dates or words for a kind of feature."""

from collections import Counter
from dataclasses import dataclass, replace

from dpipe.errors import InputError
from dpipe.ingest.formats.footer import is_total
from dpipe.ingest.profiles.profile import WRONG, Cells, Profile
from dpipe.ingest.profiles.value_sample import ValueSample
from dpipe.ingest.schema.codes import are_digit_codes
from dpipe.messages import declare, quoted, why_no_date
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import FEATURE_KINDS
from dpipe.space.numbers import readings
from dpipe.space.times.column_zones import fits
from dpipe.space.times.zones import offset_at
from dpipe.space.values import as_word, word_key


@dataclass(frozen=True)
class ProfiledColumn:
    """The `StoredColumn` of the kinds of feature."""

    name: str
    profile: Profile
    zone: str = ""  # of its dates
    ordered_words: tuple[str, ...] = ()
    text_model: str = ""

    @property
    def rows(self) -> int:
        return self.profile.rows

    @property
    def empty(self) -> int:
        return self.profile.missing.count if self.profile.missing else 0

    def features(self, kind: str) -> tuple[Feature, ...]:
        return FEATURE_KINDS[kind].features(self)

    def as_number(self) -> Feature:
        profile = self.profile
        if profile.text:
            raise not_a_number(self.name, profile)
        mean = min(max(profile.total / max(1, profile.numbers), profile.low), profile.high)
        whole = Feature(self.name, "number", profile.low, profile.high, mean, empty=self.empty)
        return _without_far(whole, profile.sample, profile.numbers)

    def as_vector(self) -> Feature:
        profile = self.profile
        rule = f"a vector is a list of finite numbers. Correct that, or {declare(self.name, 'word')}."
        others = [cells for shape, cells in profile.text.items() if shape != "list"]
        if wrong := profile.lengths.get(WRONG, next(iter(others), None)):
            raise InputError(f"{wrong.place(self.name)} has {wrong.text!r}, but {rule}")
        if profile.numbers or profile.vectors is None:
            raise InputError(f"The column {self.name!r} has cells that are no such lists, but {rule}")
        usual, *unusual = sorted(filter(None, profile.lengths), key=lambda size: -profile.lengths[size].count)
        if unusual:
            raise InputError(
                f"{profile.lengths[unusual[0]].place(self.name)} has a list of length {unusual[0]:,}, where "
                f"others have {usual:,}. Make all the vectors in the same way; or, for categories, "
                f"{declare(self.name, 'word')}."
            )
        empty = profile.rows - profile.vectors.count
        return Feature(self.name, "vector", empty=empty, embedding=profile.vectors.embedding())

    def as_date(self) -> Feature | None:
        profile = self.profile
        check_dates(self.name, profile)
        if (span := profile.span) is None:
            return None
        if not fits(self.zone, profile.offsets):
            # The span is of the clocks as they are written, and some are another zone's.
            ends = [instant + offset_at(instant, self.zone) for instant, _ in profile.offsets]
            span = replace(span, low=min(span.low, *ends), high=max(span.high, *ends))
        empty = profile.rows - profile.text_count
        mean = min(max(span.total / profile.text_count, span.low), span.high)
        whole = Feature(self.name, "date", span.low, span.high, mean, empty=empty, zone=self.zone)
        return _without_far(whole, profile.sample, profile.text_count)

    def has_times_of_day(self) -> bool:
        span = self.profile.span
        return span is not None and span.latest_hour > span.earliest_hour

    def words(self) -> Counter[str]:
        if (words := count_words(self.profile)) is None:
            raise self._too_many_words()
        return words

    def spellings(self) -> Counter[str]:
        if self.profile.words is None:
            raise self._too_many_words()
        words: Counter[str] = Counter()
        for spelling, count in self.profile.words.items():
            words[as_word(spelling)] += count
        return words

    def has_digit_codes(self) -> bool:
        return are_digit_codes(self.profile)

    def order(self) -> tuple[str, ...]:
        return self.ordered_words

    def _too_many_words(self) -> InputError:
        return InputError(
            f"The column {self.name!r} has too many distinct values to be read as words. "
            "Merge them into fewer, or leave it out with --ignore."
        )


def word_of_spelling(profile: Profile) -> dict[str, str]:
    """For each spelling, the word that it is read as: the commonest of those that look like it."""
    alike: dict[str, Counter[str]] = {}
    digits = are_digit_codes(profile)
    for spelling, count in (profile.words or {}).items():
        alike.setdefault(word_key(as_word(spelling), digits=digits), Counter())[spelling] = count
    commonest = {key: key and as_word(max(counts, key=counts.__getitem__)) for key, counts in alike.items()}
    return {spelling: commonest[key] for key, counts in alike.items() for spelling in counts}


def count_words(profile: Profile) -> Counter[str] | None:
    if profile.words is None:
        return None
    words: Counter[str] = Counter()
    for spelling, word in word_of_spelling(profile).items():
        words[word] += profile.words[spelling]
    return words


def first_text(profile: Profile) -> Cells:
    return next(iter(profile.text.values()))


def not_a_number(name: str, profile: Profile) -> InputError:
    if first := profile.text.get("thousands"):
        return InputError(
            f"{first.place(name)} has {first.text!r}, and nothing shows whether that is a fraction or "
            "thousands. Give the decimal mark, with --decimal . or --decimal , or, for categories, "
            f"{declare(name, 'word')}."
        )
    first = first_text(profile)
    if (found := readings(first.text)) and (not found.unit or profile.text_count > 1 or " " in first.text):
        return InputError(
            f"{first.place(name)} has {first.text!r}, but not all the column's numbers have the same unit. "
            f"Write them all in one; or, for categories, {declare(name, 'word')}."
        )
    others = f", and {profile.text_count - 1:,} more like it" if profile.text_count > 1 else ""
    return InputError(f"{first.place(name)} has {first.text!r} among numbers{others}. {_advice(name, first)}")


def _advice(name: str, stray: Cells) -> str:
    if is_total([stray.text]):
        return "Remove the rows that sum others."
    near_top = " If that row holds units, delete it; if it is the header, give --header."
    return (
        f"Correct the cell; or give --missing={quoted(stray.text)} if it means unknown; or, for categories, "
        f"{declare(name, 'word')}.{near_top if stray.row <= 3 else ''}"
    )


def check_dates(name: str, profile: Profile) -> None:
    if first := profile.text.get("day"):
        raise InputError(f"{first.place(name)} has {first.text!r}, {why_no_date(first.text)}")
    if first := next((cells for shape, cells in profile.text.items() if shape != "date"), None):
        raise InputError(
            f"{first.place(name)} has {first.text!r} among dates or times. {_advice(name, first)}"
        )
    if profile.numbers:
        raise InputError(
            f"The column {name!r} has numbers, such as {profile.low:g}, among dates or times. Write them as "
            f"dates; or give --missing={profile.low:g} if that means unknown."
        )


def _without_far(feature: Feature, sample: ValueSample, cells: int) -> Feature:
    """A few far values, such as a code for unknown, must not squeeze all the others together."""
    if (bulk := sample.bulk(cells)) is None:
        return feature
    return replace(feature, low=bulk.low, high=bulk.high, mean=bulk.mean, extremes=feature.bounds)
