"""What is asked of `dpipe groups`. It imports nothing heavy, so that a mistake is refused at once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from dpipe.errors import InputError
from dpipe.query.version import Version, read_version
from storage.layout import Eigenpairs
from storage.log import read_state
from storage.store import Store

MOST_DEPTH, MOST_SMOOTHING = 8, 100


@dataclass(frozen=True)
class Request:
    depth: int = 5
    min_size: int = 20
    smoothing: int = 3
    epsilon: float | None = None
    version: int | None = None

    def __post_init__(self) -> None:
        ranges = {"depth": (1, MOST_DEPTH), "min_size": (2, math.inf), "smoothing": (0, MOST_SMOOTHING)}
        for name, (least, most) in ranges.items():
            if not (isinstance(value := getattr(self, name), Integral) and least <= int(value) <= most):
                allowed = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
                raise InputError(f"--{name.replace('_', '-')} is {value!r}. Give a whole number {allowed}.")
            # NumPy's integers have no JSON.
            object.__setattr__(self, name, int(value))

    def resolve(self, store: Store) -> tuple[int, Version, Eigenpairs]:
        """The version's number and record, and the map whose graph is cut: by default the widest."""
        number, version = read_version(store, read_state(store), self.version)
        for pairs in version.maps.spectra:
            if self.epsilon is None or (
                isinstance(self.epsilon, Real) and math.isclose(pairs.epsilon, self.epsilon)
            ):
                return number, version, pairs
        stored = ", ".join(str(pairs.epsilon) for pairs in version.maps.spectra)
        raise InputError(f"--epsilon is {self.epsilon!r}, which has no map. Use one of {stored}.")
