"""What a chart shows, and where. assets/charts.html draws it as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dpipe.report.estimates import Estimate
from dpipe.report.limits import spread

# The plotting area, within a picture of 340 × 250.
LEFT = 54
RIGHT = 326
TOP = 12
BOTTOM = 208
MOST_TICKS = 7
# assets/page.css has a class for each.
SHADES = 8


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Dot:
    x: float
    y: Estimate
    tip: str = ""


@dataclass(frozen=True)
class Series:
    style: str
    dots: Sequence[Dot]
    # How its intervals are drawn: as a "band", as "bars", or not at all.
    intervals: str = ""


@dataclass(frozen=True)
class Rule:
    """A score to compare with, drawn right across a chart."""

    name: str
    style: str
    score: Estimate


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    rules: Sequence[Rule] = ()

    def across(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * self.x.share(value), 1)

    def down(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * self.y.share(value), 1)

    def line(self, series: Series) -> str:
        return self._points((dot.x, dot.y.mean) for dot in series.dots)

    def band(self, series: Series) -> str:
        bounds = [(dot.x, dot.y.interval) for dot in series.dots if dot.y.interval]
        return self._points([*((x, y[0]) for x, y in bounds), *((x, y[1]) for x, y in bounds[::-1])])

    def _points(self, pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in pairs)


def number_axis(title: str, values: Iterable[float], *, percent: bool = False, least: float = 0.02) -> Axis:
    """Round ticks that cover the values, over a range of at least `least`."""
    listed = list(values)
    low = min(listed)
    high = max(listed)
    if high - low < least:
        low, high = (high - least, high) if high >= least else (low, low + least)
    rough = (high - low) / 5
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(size * decade for size in (1, 2, 5, 10) if size * decade >= rough * (1 - 1e-9))
    places = range(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)
    ticks = [(n * step, f"{100 * n * step:g}%" if percent else _tick(n * step, step)) for n in places]
    return Axis(title, ticks[0][0], ticks[-1][0], ticks)


def _tick(value: float, step: float) -> str:
    size, suffix = (1e6, "M") if step >= 1e6 else (1e3, "k") if step >= 1e3 else (1, "")
    return f"{value / size:.12g}{suffix if value else ''}"


def level_axis(levels: Sequence[int]) -> Axis:
    """For x = log₂ of the level."""
    every = math.ceil(len(levels) / (MOST_TICKS + 1))
    low = math.log2(levels[0])
    high = math.log2(levels[-1])
    margin = 0.03 * (high - low) or 1
    ticks = []
    last = -math.inf
    for level in levels[::every]:
        if math.log2(level) - last >= (high - low) / (MOST_TICKS + 2):
            ticks.append((last := math.log2(level), str(level)))
    return Axis("level (steps of diffusion)", low - margin, high + margin, ticks)


def shades(count: int) -> list[str]:
    """Styles for ordered series, from dark to light."""
    return [f"shade{place}" for place in spread(SHADES, count)]
