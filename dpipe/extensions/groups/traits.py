"""What sets a group apart from its sibling, and what was done in it, in the user's units and words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from dpipe.extensions.groups.hierarchy import Trait, Usual
from dpipe.space.encoder import Encoder
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe.space.times.dates import DAY, EPOCH, YEAR

TRAITS = 3
LEAST_STRENGTH = 0.05
# A smaller difference, in standard errors, is left out as chance.
LEAST_ERRORS = 3
# A cycle's two features are read together, as an angle.
SECOND_WAVES = {"0h to 12h": "6h to 18h", "January to July": "April to October"}
# If their mean on the unit circle is shorter than this, a group's times are too spread to have a centre.
LEAST_CONCENTRATION = 0.3


@dataclass(frozen=True)
class GroupProfile:
    """The means and variances of one group's scaled numbers, and the share of each of its words."""

    size: float
    means: Floats
    variances: Floats
    shares: Floats


def find_traits(encoder: Encoder, here: GroupProfile, sibling: GroupProfile) -> tuple[Trait, ...]:
    """Return the features that best tell a group from its sibling, strongest first."""
    found = [*_of_numbers(encoder, here, sibling), *_of_words(encoder, here, sibling)]
    # The difference's square, in standard errors, is about this times the strength.
    evidence = 4 / (1 / here.size + 1 / sibling.size)
    least = max(LEAST_STRENGTH, LEAST_ERRORS**2 / evidence)
    clear = [trait for trait in found if trait.strength >= least and trait.here != trait.sibling]
    return tuple(sorted(clear, key=lambda trait: -trait.strength)[:TRAITS])


def usual_actions(schema: Schema, counts: Floats) -> tuple[Usual, ...]:
    """Return each part's most common value, from the concatenated counts. Skip a part that is never known."""
    by_part = np.split(counts, np.cumsum([len(part.values) for part in schema.parts], dtype=int))[:-1]
    return tuple(
        Usual(part.name, part.values[own.argmax()], float(own.max() / own.sum()), int(own.sum()))
        for part, own in zip(schema.parts, by_part, strict=True)
        if own.any()
    )


def _strength(squared_gap: float, variances: float) -> float:
    return float(squared_gap / (squared_gap + 2 * variances + 1e-12))


def _of_numbers(encoder: Encoder, here: GroupProfile, sibling: GroupProfile) -> Iterator[Trait]:
    gaps = np.square(here.means - sibling.means)
    variances = here.variances + sibling.variances
    places = {(feature.column, feature.aspect): place for place, feature in enumerate(encoder.scaled)}
    for place, feature in enumerate(encoder.scaled):
        if feature.aspect in SECOND_WAVES.values():
            continue
        if feature.aspect in SECOND_WAVES:
            both = [place, places[feature.column, SECOND_WAVES[feature.aspect]]]
            own_phase, other_phase = (_phase(feature, *each.means[both]) for each in (here, sibling))
            strength = _strength(gaps[both].sum(), variances[both].sum())
            yield Trait(feature.column, own_phase, other_phase, strength)
        elif (strength := _strength(gaps[place], variances[place])) >= LEAST_STRENGTH:
            span = feature.high - feature.low
            own, other = (feature.low + span * float(each.means[place]) for each in (here, sibling))
            words = [kind_of(feature).describe_mean(feature, mean, abs(own - other)) for mean in (own, other)]
            yield Trait(feature.column, words[0], words[1], strength)


def _of_words(encoder: Encoder, here: GroupProfile, sibling: GroupProfile) -> Iterator[Trait]:
    start = 0
    for feature in encoder.coded:
        words = feature.words + feature.later_words
        own, other = (each.shares[start : start + len(words)] for each in (here, sibling))
        start += len(words)
        # Prefer a word that is more common here, unless a rarer word's gap is twice as large.
        gaps = own - other
        code = int(np.maximum(gaps, -gaps / 2).argmax())
        word = words[code] or "(empty)"
        shares = np.array([own[code], other[code]])
        strength = _strength(gaps[code] ** 2, (shares * (1 - shares)).sum())
        yield Trait(feature.name, f"{word} in {shares[0]:.0%}", f"{word} in {shares[1]:.0%}", strength)


def _phase(feature: Feature, first: float, second: float) -> str:
    """Describe a mean time of day or year. `first` is (1 − cos θ) / 2, and `second` is (1 − sin θ) / 2."""
    cosine = 1 - 2 * first
    sine = 1 - 2 * second
    is_daily = feature.aspect == "0h to 12h"
    if math.hypot(cosine, sine) < LEAST_CONCENTRATION:
        return "at no one time of " + ("day" if is_daily else "year")
    turn = math.atan2(sine, cosine) / math.tau % 1
    moment = EPOCH + timedelta(minutes=round(turn * (DAY if is_daily else YEAR) / 60))
    return f"around {moment:%H:%M}" if is_daily else f"around {moment:%B}"
