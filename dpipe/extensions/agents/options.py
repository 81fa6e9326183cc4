"""The options of `dpipe split`."""

from dataclasses import dataclass

from dpipe.errors import InputError
from dpipe.options import REQUIRED, Number, Options, Whole, option

# The agents that hold an experience are stored as the bits of a 64-bit integer.
MOST_AGENTS = 64
LEAST_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    agents: int = option(
        REQUIRED,
        Whole(2, MOST_AGENTS),
        f"How many agents, from 2 to {MOST_AGENTS}. Each needs at least {LEAST_ROWS} experiences.",
    )
    # By default an agent holds just under twice an equal share.
    overlap: float = option(
        0.9,
        Number(0, MOST_AGENTS - 1),
        "What an agent holds beyond its own region, as a multiple of an equal share of the experiences. It "
        "can be from 0 to one less than the number of agents.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.overlap > self.agents - 1:
            raise InputError(f"--overlap is {self.overlap:g}. Give a number from 0 to {self.agents - 1}.")
