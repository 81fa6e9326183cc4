"""The scale of a part that is an amount, from its column's profile."""

import math
from dataclasses import replace

import numpy as np

from dpipe.ingest.profiles.profile import Profile
from dpipe.space.numbers import as_number
from dpipe.space.parts.scale import CODES_PER_UNIT, AmountScale
from dpipe.space.points import Floats
from dpipe.space.schema import Part
from dpipe_storage.experiences.contents import Notation

# An amount's values, for votes, colours and checks, are so many ranges with about equally many rows.
RANGES = 5
# An error of so many times the usual range is a slip in the table, rather than a poor decision.
WILD = 30.0
# Within so many deviations of the median, the plain scale is close to linear.
LINEAR_DEVIATIONS = 4.0
# Where a logarithmic scale turns linear, as a share of the median.
LOGARITHMIC_UNITS = (0.5, 0.02)
# A scale with less skewness than this is symmetric enough.
TOLERATED_SKEWNESS = 0.4


def with_scale(part: Part, profile: Profile, notation: Notation) -> Part:
    amounts, counts = _distribution(profile, notation)

    def quantiles(*shares: float) -> list[float]:
        return [float(each) for each in np.quantile(amounts, shares, weights=counts, method="inverted_cdf")]

    least, lower, median, upper, greatest = quantiles(0.05, 0.25, 0.5, 0.75, 0.95)
    gaps = np.abs(amounts - median)
    largest_error = WILD * ((greatest - least) or float(gaps.max()) or 1.0)
    deviation = float(np.average(gaps.clip(max=largest_error), weights=counts)) or 1.0
    origin = median
    unit = LINEAR_DEVIATIONS * ((upper - lower) / 2 or deviation)
    if profile.low >= 0:
        for share in LOGARITHMIC_UNITS:
            skewness = _moments(np.arcsinh((amounts - origin) / unit), counts)[2]
            smaller = share * (median or deviation)
            if skewness > max(TOLERATED_SKEWNESS, abs(_moments(np.arcsinh(amounts / smaller), counts)[2])):
                origin = 0.0
                unit = smaller
    centre, spread, _ = _moments(np.arcsinh((amounts - origin) / unit), counts)
    # Positions then vary about as much as the chance of a category does.
    width = 2 * max(spread, 0.05)
    decimals = _decimals(amounts, finest=unit * width / CODES_PER_UNIT)
    scale = AmountScale(
        origin,
        unit,
        centre,
        width,
        median,
        deviation,
        largest_error,
        (least, greatest),
        decimals,
        profile.low < 0,
    )
    edges = sorted(set(quantiles(*np.arange(1, RANGES) / RANGES)) - {profile.low})
    return replace(part, scale=scale, edges=tuple(edges), value_type="int" if profile.whole else "float")


def _distribution(profile: Profile, notation: Notation) -> tuple[Floats, Floats]:
    """Rising amounts, and how many rows each stands for."""
    if profile.words is not None:
        amounts = np.array([as_number(word, notation) for word in profile.words], float)
        is_known = (amounts >= profile.low) & (amounts <= profile.high)
        if is_known.any():
            distinct, places = np.unique(amounts[is_known], return_inverse=True)
            return distinct, np.bincount(places, np.array(list(profile.words.values()))[is_known]).astype(
                float
            )
    return profile.sample.weighted(profile.numbers)


def _moments(numbers: Floats, counts: Floats) -> tuple[float, float, float]:
    """The mean, the standard deviation and the skewness."""
    mean = float(np.average(numbers, weights=counts))
    spread = math.sqrt(np.average(np.square(numbers - mean), weights=counts))
    return mean, spread, float(np.average(((numbers - mean) / (spread or 1)) ** 3, weights=counts))


def _decimals(amounts: Floats, finest: float) -> int:
    """As many as the stored amounts have, as far as codes tell them apart."""
    most = max(0, math.floor(-math.log10(finest)))
    return next((count for count in range(most) if np.array_equal(amounts.round(count), amounts)), most)
