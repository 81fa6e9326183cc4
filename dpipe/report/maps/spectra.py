"""Each ε's eigenvalues, and how fast the levels thin its map out."""

import math
from dataclasses import dataclass

import numpy as np

from dpipe.report import limits
from dpipe.report.charts import Chart, Dot, Series, level_axis, number_axis, shades
from dpipe.report.estimates import Estimate
from dpipe.report.maps.mixing import ALIKE, EQUAL_EIGENVALUES, SLOW_MIXING, Mixing
from dpipe.version.coordinates import level_scale
from dpipe_storage.layout import Eigenpairs, Maps

# A coordinate counts while it keeps this much of its size beside the first.
COUNTING = 0.1
SLOW_STEPS = 8


@dataclass(frozen=True)
class Spectra:
    shown: list[Eigenpairs]
    charts: list[Chart]
    legend: list[tuple[str, str]]
    reading: str


def draw_spectra(maps: Maps) -> Spectra:
    shown = [maps.spectra[index] for index in limits.spread(len(maps.spectra), limits.EPSILONS)]
    levels = [maps.levels[index] for index in limits.spread(len(maps.levels), limits.LEVELS)]
    styles = shades(len(shown))
    most = max(len(pairs.eigenvalues) for pairs in shown)
    eigenvalues = []
    counting = []
    for style, pairs in zip(styles, shown, strict=True):
        dots = [Dot(i, Estimate(value), f"{value:.6g}") for i, value in enumerate(pairs.eigenvalues, 1)]
        eigenvalues.append(Series(style, dots))
        counts = {level: _counting(pairs, level) for level in levels}
        dots = [Dot(math.log2(t), Estimate(n), f"level {t:,}: {n}") for t, n in counts.items()]
        counting.append(Series(style, dots))
    values = number_axis("eigenvalue", (v for pairs in shown for v in pairs.eigenvalues), least=1e-4)
    charts = [
        Chart("Eigenvalues", number_axis("coordinate", [0, most], least=5), values, eigenvalues),
        Chart(
            "Coordinates that still count",
            level_axis(levels),
            number_axis("coordinates", [0, most], least=5),
            counting,
        ),
    ]
    legend = [(style, f"ε = {pairs.epsilon:g}") for style, pairs in zip(styles, shown, strict=True)]
    return Spectra(shown, charts, legend, _reading(shown[0], levels[-1]))


def _counting(pairs: Eigenpairs, level: int) -> int:
    return int((level_scale(np.array(pairs.eigenvalues), 0, level) >= COUNTING).sum())


def _reading(widest: Eigenpairs, level: int) -> str:
    values = widest.eigenvalues
    mixing = Mixing.of(widest)
    reading = (
        f"At ε = {widest.epsilon:g} the eigenvalues run from {values[0]:.6g} to {values[-1]:.6g}. Level "
        f"{level:,} is left with {_counting(widest, level)} of {len(values)} coordinates."
    )
    if mixing.is_even:
        return f"{reading} {EQUAL_EIGENVALUES}"
    if mixing.fading**SLOW_STEPS > ALIKE:
        return f"{reading} With eigenvalues so close, low levels give nearly the same map. {SLOW_MIXING}"
    return reading
