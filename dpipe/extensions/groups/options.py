"""The options of `dpipe groups`."""

from dataclasses import dataclass

from dpipe.extensions.options import epsilon_option
from dpipe.options import Options, Whole, option

MOST_DEPTH = 8
MOST_SMOOTHING = 100


@dataclass(frozen=True, kw_only=True)
class GroupOptions(Options):
    depth: int = option(
        5, Whole(1, MOST_DEPTH), f"How many times to cut the groups in two, from 1 to {MOST_DEPTH}."
    )
    min_size: int = option(
        20, Whole(2), "A group with fewer experiences is not cut. A cut may still leave a smaller group."
    )
    smoothing: int = option(
        3,
        Whole(0, MOST_SMOOTHING),
        f"How many diffusion steps smooth the Haar functions, up to {MOST_SMOOTHING}.",
    )
    epsilon: float | None = epsilon_option()
