"""Whether live decisions differ from what held-out and stored rows led one to expect.

Each test compares two samples, so it allows for chance in the promise as well. The significances below add up
to less than 1%, and each is shared among the parts or the features that it is spent on.
"""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dpipe.space.points import Floats, Ints, Mask

ACCURACY_SIGNIFICANCE = 0.006
CALIBRATION_SIGNIFICANCE = 0.001
NOVELTY_SIGNIFICANCE = 0.001
DRIFT_SIGNIFICANCE = 0.001
# A smaller change than these is no cause for alarm, however certain it is.
LEAST_OVERCONFIDENCE = 0.03
LEAST_NOVEL = 0.05
LEAST_SHIFT = 0.1
# The limit of what is familiar lies beyond all but this share of the held-out rows.
USUAL_NOVEL = 0.01
FEWEST_ROWS = 20
# A larger error counts as this quantile of all errors, or one wild amount would settle the test.
LARGEST_ERROR = 0.95
RARE_WORD_ROWS = 10
# Texts are compared by the commonest runs of three characters in their beginnings.
TRIGRAMS = 1000
TEXT_LENGTH = 500
POWER = 0.9


@dataclass(frozen=True)
class Observed:
    """A value for each row. Rows of one unit, such as a group or one situation, may err together."""

    values: NDArray[Any]
    units: Ints

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Mask | slice) -> "Observed":
        return Observed(self.values[rows], self.units[rows])

    def with_values(self, values: Floats | Mask) -> "Observed":
        return Observed(np.asarray(values, np.float64), self.units)

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def independent_rows(self) -> float:
        """How many independent rows would give as precise a mean."""
        distinct, places = np.unique(self.units, return_inverse=True)
        gaps = self.values - self.mean
        if len(distinct) in (1, len(self)) or not gaps.any():
            return len(distinct)
        # Few units tell poorly how much they vary, which is Student's correction.
        between = np.square(np.bincount(places, gaps)).sum() * (1 + 5 / (len(distinct) - 1))
        return float(np.clip(len(self) * np.square(gaps).sum() / max(between, 1e-300), 1, len(self)))


@dataclass(frozen=True)
class Rate:
    share: float
    rows: float  # independent ones

    @classmethod
    def of(cls, flags: Observed) -> Self:
        return cls(flags.mean, flags.independent_rows)


def rate_has_risen(before: Rate, after: Rate, significance: float) -> bool:
    """Test by the beta-binomial chance of so many cases, from Jeffreys' prior and the earlier rows."""
    if after.share <= before.share:
        return False
    rows = max(1, round(after.rows))
    cases = before.share * before.rows + 0.5
    others = before.rows + 1 - cases
    counts = np.arange(rows)
    ratios = (rows - counts) * (counts + cases) / ((counts + 1) * (rows - counts - 1 + others))
    logarithms = np.append(0, np.log(ratios).cumsum())
    chances = np.exp(logarithms - logarithms.max())
    return bool(chances[round(after.share * rows) :].sum() < significance * chances.sum())


def mean_has_risen(before: Observed, after: Observed, significance: float) -> bool:
    """Use the normal test on the pooled variance, with Wilson and Hilferty's correction for skew."""
    pooled = np.concatenate([before.values, after.values])
    if min(len(before), len(after)) < FEWEST_ROWS or after.mean <= before.mean:
        return False
    earlier = 1 / before.independent_rows
    later = 1 / after.independent_rows
    score = (after.mean - before.mean) / (pooled.std() * math.sqrt(earlier + later))
    skew = np.mean((pooled - pooled.mean()) ** 3) / pooled.std() ** 3
    skew *= (later**2 - earlier**2) / (earlier + later) ** 1.5
    if skew > 1e-6:
        score = 6 / skew * (np.cbrt(1 + skew * score / 2) - 1) + skew / 6
    return bool(NormalDist().cdf(-score) < significance)


def accuracy_has_fallen(wrong_before: Observed, wrong_after: Observed, tests: int) -> bool:
    return rate_has_risen(Rate.of(wrong_before), Rate.of(wrong_after), ACCURACY_SIGNIFICANCE / tests)


def detectable_fall(wrong_before: Observed, wrong_after: Observed, tests: int) -> float:
    """About the least fall in accuracy that one run finds nine times in ten, with so many rows."""
    before = Rate.of(wrong_before)
    rows = wrong_after.independent_rows
    usual = (before.share * before.rows + 0.5) / (before.rows + 1)
    risen = np.linspace(usual, 1, 1001)
    pooled = (usual * before.rows + risen * rows) / (before.rows + rows)
    threshold = np.sqrt(pooled * (1 - pooled) * (1 / before.rows + 1 / rows))
    spread = np.sqrt(usual * (1 - usual) / before.rows + risen * (1 - risen) / rows)
    quantile = NormalDist().inv_cdf
    needed = quantile(1 - ACCURACY_SIGNIFICANCE / tests) * threshold + quantile(POWER) * spread
    return float(np.min(risen[risen - usual >= needed], initial=1) - usual)


def is_overconfident(excess_before: Observed, excess_after: Observed, tests: int) -> bool:
    """A row's excess is its confidence, less 1 if it was right."""
    is_large = excess_after.mean - max(0.0, excess_before.mean) >= LEAST_OVERCONFIDENCE
    return is_large and mean_has_risen(excess_before, excess_after, CALIBRATION_SIGNIFICANCE / tests)


def error_has_risen(before: Observed, after: Observed, tests: int) -> bool:
    """Test whether an amount's absolute errors have risen."""
    largest = np.quantile(np.concatenate([before.values, after.values]), LARGEST_ERROR)
    earlier, later = (each.with_values(each.values.clip(max=largest or math.inf)) for each in (before, after))
    return mean_has_risen(earlier, later, ACCURACY_SIGNIFICANCE / tests)


def cost_has_risen(before: Observed, after: Observed, tests: int) -> bool:
    """No cost is capped, since the rare and dear mistakes are the ones that matter."""
    return mean_has_risen(before, after, ACCURACY_SIGNIFICANCE / tests)


def coverage_has_fallen(missed_before: Rate, missed_after: Observed, tests: int) -> bool:
    return rate_has_risen(missed_before, Rate.of(missed_after), CALIBRATION_SIGNIFICANCE / tests)


def is_too_novel(unfamiliar: Observed, held_out_rows: int) -> bool:
    usual = Rate(USUAL_NOVEL, held_out_rows)
    return unfamiliar.mean >= LEAST_NOVEL and rate_has_risen(usual, Rate.of(unfamiliar), NOVELTY_SIGNIFICANCE)


def shift_between(before: Observed, after: Observed, tests: int) -> float:
    """The largest gap between the shares of rows above a value, or 0 if it is small or may be chance.

    This is Kolmogorov and Smirnov's test. The gap is above 0 if the later values are higher.
    """
    if min(len(before), len(after)) < FEWEST_ROWS:
        return 0.0
    values = np.union1d(before.values, after.values)
    earlier, later = (
        np.sort(each.values).searchsorted(values, "right") / len(each) for each in (before, after)
    )
    place = np.abs(earlier - later).argmax()
    if abs(gap := float(earlier[place] - later[place])) < LEAST_SHIFT:
        return 0.0
    variance = sum(
        1 / each.with_values(each.values > values[place]).independent_rows for each in (before, after)
    )
    return gap if 2 * math.exp(-2 * gap**2 / variance) < DRIFT_SIGNIFICANCE / tests else 0.0


def shift_of_vectors(before: Observed, after: Observed, tests: int) -> float:
    """Half of the units show in which direction the mean has moved, and the others are tested along it."""
    firsts = [np.unique(each.units, return_inverse=True)[1] % 2 == 0 for each in (before, after)]
    if min(len(before), len(after)) < FEWEST_ROWS:
        return 0.0
    direction = after.values[firsts[1]].mean(axis=0) - before.values[firsts[0]].mean(axis=0)
    earlier, later = (
        each.with_values(each.values @ direction)[~first]
        for each, first in zip((before, after), firsts, strict=True)
    )
    return abs(shift_between(earlier, later, tests))


def shift_of_words(before: Observed, after: Observed, tests: int) -> float:
    """Compare words' codes. Rare words count as unseen, since a stored row has no unseen word."""
    codes, counts = np.unique(np.concatenate([before.values, after.values]), return_counts=True)
    common = codes[(counts >= RARE_WORD_ROWS) & np.isin(codes, before.values)]

    def as_vectors(words: Observed) -> Observed:
        matches = words.values[:, None] == common
        return words.with_values(np.column_stack([matches, ~matches.any(axis=1)]))

    return shift_of_vectors(as_vectors(before), as_vectors(after), tests)


def shift_of_texts(before: Observed, after: Observed, tests: int) -> float:
    """A version's encoder cannot serve, since it tells the texts that it was fitted on from any others."""
    texts = (text[:TEXT_LENGTH].casefold() for text in [*before.values, *after.values])
    trigrams = [dict.fromkeys(text[at : at + 3] for at in range(max(1, len(text) - 2))) for text in texts]
    counts = Counter(trigram for own in trigrams for trigram in own)
    common = [trigram for trigram, count in counts.most_common(TRIGRAMS) if count >= RARE_WORD_ROWS]
    places = {trigram: place for place, trigram in enumerate(common)}
    vectors = np.zeros((len(trigrams), len(common)))
    for vector, own in zip(vectors, trigrams, strict=True):
        vector[[places[trigram] for trigram in own if trigram in places]] = len(own) ** -0.5
    return shift_of_vectors(
        before.with_values(vectors[: len(before)]), after.with_values(vectors[len(before) :]), tests
    )
