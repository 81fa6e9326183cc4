"""The options of `dpipe policy`, checked once."""

from dataclasses import dataclass
from numbers import Integral, Real

from dpipe.errors import InputError

BASES = ("eigenvectors", "wavelets")


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    discount: float = 0.95
    basis: str = "eigenvectors"
    size: int | None = None  # functions for each action
    epsilon: float | None = None  # None is the widest
    iterations: int = 30
    direct: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, Real) and 0 <= self.discount < 1):
            raise InputError(
                f"--discount is {self.discount!r}. Give a number from 0 to under 1, such as 0.95."
            )
        if self.basis not in BASES:
            raise InputError(f"--basis is {self.basis!r}. Use {' or '.join(BASES)}.")
        if not isinstance(self.epsilon, Real | None):
            raise InputError(f"--epsilon is {self.epsilon!r}. Give one of those that `dpipe info` lists.")
        object.__setattr__(self, "discount", float(self.discount))
        for name in ("iterations", "size")[: 1 + (self.size is not None)]:
            if not (isinstance(value := getattr(self, name), Integral) and int(value) >= 1):
                raise InputError(f"--{name} is {value!r}. Give a whole number of 1 or more.")
            object.__setattr__(self, name, int(value))
