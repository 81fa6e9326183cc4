"""Common words that have an order."""

import math
import re
from collections.abc import Collection
from itertools import pairwise

from dpipe.space.numbers import NUMBER
from dpipe.space.values import fold

# With two words an order changes no distance.
LEAST_WORDS = 3

# With two square brackets it is as likely a list.
_interval = re.compile(rf"(?!\[.*\]$)[(\[](?P<low>{NUMBER}),(?P<high>{NUMBER})[)\]]").fullmatch
_count = re.compile(r"(?P<low>[0-9]+)(?P<more>\+?)").fullmatch


def _graded(low: str, high: str) -> str:
    """Two opposites, each with its stronger forms."""
    stronger = ("extremely{0} extra{0}", "very{0} v{0} x{0}", "{0}")
    below = [" ".join(form.format(word) for word in low.split()) for form in stronger]
    above = [" ".join(form.format(word) for word in high.split()) for form in reversed(stronger)]
    middle = "medium med mid middle moderate normal average"
    return " < ".join(["none no zero", *below, middle, *above, "severe extreme urgent", "critical"])


# Least first. Words at one step are alternatives, and are written without their spaces.
SCALES = (
    _graded("low lo", "high hi"),
    _graded("small little", "large big"),
    _graded("slow", "fast quick"),
    _graded("short", "long tall"),
    _graded("light", "heavy"),
    _graded("weak", "strong"),
    _graded("easy", "hard difficult"),
    "none no absent < minimal trivial < slight minor mild < moderate medium < major serious < severe"
    " < critical",
    "xxs < xs < s < m < l < xl < xxl",
    "l < m < h",
    "freezing < cold < cool < mild < warm < hot",
    "terrible < verybad verypoor < bad poor < fair average ok okay < good < verygood vgood < great excellent",
    "never < rarely seldom < occasionally < sometimes < often frequently < usually < always",
    "stronglydisagree < disagree < somewhatdisagree < neutral < somewhatagree < agree < stronglyagree",
    "verydissatisfied < dissatisfied unsatisfied < neutral < satisfied < verysatisfied",
    "verynegative < negative < neutral < positive < verypositive",
    "beginner novice < intermediate < advanced < expert",
    "first 1st < second 2nd < third 3rd < fourth 4th < fifth 5th",
    "zero none < one < two < three < four < five < six < seven < eight < nine < ten",
)
_STEPS = [
    {word: step for step, words in enumerate(scale.split(" < ")) for word in words.split()}
    for scale in SCALES
]


def find_order(words: Collection[str]) -> tuple[str, ...] | None:
    """The words from least to most, if they are ranges or each is at a step of its own on one scale."""
    if len(words) < LEAST_WORDS:
        return None
    return _order_of_ranges(words) or _order_on_scale(words)


def _order_of_ranges(words: Collection[str]) -> tuple[str, ...] | None:
    """Of intervals that do not overlap, as `pandas.cut` gives, or of counts that end in one such as 3+."""
    if all(word.isdigit() for word in words):
        return None
    bounds = {}
    for word in words:
        if found := _interval(fold(word)):
            bounds[word] = (float(found["low"]), float(found["high"]))
        elif found := _count(word):
            bounds[word] = (float(found["low"]), math.inf if found["more"] else float(found["low"]))
        else:
            return None
    order = tuple(sorted(words, key=bounds.__getitem__))
    return order if all(bounds[a][1] <= bounds[b][0] for a, b in pairwise(order)) else None


def _order_on_scale(words: Collection[str]) -> tuple[str, ...] | None:
    if len(words) > max(map(len, _STEPS)):
        return None
    keys = {word: re.sub(r"[ _-]", "", fold(word)) for word in words}
    for steps in _STEPS:
        ranks = {word: steps[key] for word, key in keys.items() if key in steps}
        if len(set(ranks.values())) == len(words):
            return tuple(sorted(words, key=ranks.__getitem__))
    return None
