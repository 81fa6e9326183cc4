"""Telling a misspelled feature or value from one that is simply another."""

from collections.abc import Iterable
from dataclasses import astuple
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache
from re import findall

from dpipe.errors import InputError
from dpipe.space.schema import Schema
from dpipe.space.values import fold

LEAST_LIKENESS = 0.7
SHORTEST_STEM = 3
# A value of this length may have a second slip.
LONG_VALUE = 10


def refuse_misspelled_keys(schema: Schema, keys: Iterable[object]) -> None:
    """A feature may be absent, and a key may be no feature, but not if the one looks like the other."""
    keys = list(keys)
    if {feature.column for feature in schema.features}.issubset(keys):
        return
    names = schema.spelled(keys)
    absent = frozenset(feature.column for feature in schema.features).difference(names)
    if absent and (found := misspellings(unknown_names(schema, names), absent)):
        pairs = ", and ".join(f"has {name!r} but lacks {meant!r}" for name, meant in found)
        raise InputError(
            f"The situation {pairs}. Spell each feature as the store does. If a key means something else, "
            "give the feature too, as None."
        )


def unknown_names(schema: Schema, names: Iterable[str]) -> frozenset[str]:
    """Those that no stored column has."""
    of_episodes = astuple(schema.episodes) if schema.episodes else ()
    return frozenset(names).difference(schema.columns, schema.ignored, of_episodes)


@lru_cache(maxsize=256)
def misspellings(unknown: frozenset[str], absent: frozenset[str]) -> tuple[tuple[str, str], ...]:
    """Each unknown name that resembles an absent one, with the one that it resembles most."""
    found = []
    for name in sorted(unknown):
        likeness = {meant: _likeness(fold(name), fold(meant)) for meant in sorted(absent)}
        if max(likeness.values(), default=0) >= LEAST_LIKENESS:
            found.append((name, max(likeness, key=likeness.__getitem__)))
    return tuple(found)


def near_spelling(value: str, others: Iterable[str]) -> str | None:
    """The other value that a slip or two would turn into this one. Numbers that differ are no slip."""
    own = fold(value)
    folded = {fold(other): other for other in others if findall(r"\d+", other) == findall(r"\d+", value)}
    for other in get_close_matches(own, folded, cutoff=0.5):
        shared = sum(block.size for block in SequenceMatcher(None, own, other).get_matching_blocks())
        longest = max(len(own), len(other))
        is_slip = longest >= SHORTEST_STEM and longest - shared <= 1 + (longest >= LONG_VALUE)
        if is_slip:
            return folded[other]
    return None


def _likeness(one: str, other: str) -> float:
    """From 0 to 1. The ratio alone would miss Temp for Temperature, and Aeg or Agr for Age."""
    ratio = SequenceMatcher(None, one, other).ratio()
    shorter, longer = sorted((one, other), key=len)
    if len(shorter) < SHORTEST_STEM:
        return ratio
    is_cut_short = longer.startswith(shorter) or longer.endswith(shorter)
    is_mistyped = len(one) == len(other) and sum(map(str.__ne__, one, other)) == 1
    is_shuffled = sorted(one) == sorted(other)
    return max(ratio, LEAST_LIKENESS) if is_cut_short or is_mistyped or is_shuffled else ratio
