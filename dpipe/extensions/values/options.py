"""The options of `dpipe policy`."""

from dataclasses import dataclass

from dpipe.extensions.options import epsilon_option
from dpipe.options import Flag, Number, OneOf, Options, Whole, option

BASES = ("eigenvectors", "wavelets")


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(Options):
    discount: float = option(
        0.95, Number(0, 0.9999), "What a reward is worth one step later, from 0 to 0.9999."
    )
    basis: str = option(
        "eigenvectors", OneOf(*BASES), "The kind of basis functions that approximate the values."
    )
    size: int | None = option(
        None,
        Whole(1),
        "How many basis functions each action has. The default is as many as there are eigenvectors, or "
        "fewer if the values diverge with that many.",
    )
    epsilon: float | None = epsilon_option()
    iterations: int = option(30, Whole(1), "The largest number of policy iterations.")
    direct: bool = option(
        False, Flag("--direct"), "Also check the policy's values by a method that needs no basis."
    )
