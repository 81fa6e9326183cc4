"""The query helper."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Real
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from dpipe.errors import InputError
from dpipe.query.coordinates import LazyMap, embed
from dpipe.query.decider import Decider, Outcome
from dpipe.query.decision import Decision, load_precedents
from dpipe.query.version import read_version
from dpipe.space.points import Floats, Points
from storage.batches import Experiences
from storage.layout import Eigenpairs
from storage.log import read_state
from storage.mapped import Rows
from storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

# Enough that a call on cold files does not move the median.
REMEMBERED_COSTS = 9


class Served:
    """One version, opened. A call holds on to one of these, so that no answer mixes versions."""

    def __init__(self, store: Store, number: int | None, *, keep: bool = True) -> None:
        state = read_state(store)
        self.number, self.version = read_version(store, state, number)
        self.decider = Decider(store, self.version, keep=keep)
        self.experiences = Experiences(store, state.batches[: state.versions[self.number - 1].batches])
        encoder = self.decider.situations.encoder
        self.values = {part.name: encoder.typed_values(i) for i, part in enumerate(self.version.schema.parts)}
        # Each round's recent costs, as multiples of the first round's in the same call.
        self.costs: list[tuple[float, ...]] = [(1.0,) * REMEMBERED_COSTS for _ in self.decider.rounds]

    def decision(self, situation: Points, unused: tuple[str, ...], outcome: Outcome) -> Decision:
        codes = outcome.codes[0].tolist()
        return Decision(
            action={
                name: values[code] for (name, values), code in zip(self.values.items(), codes, strict=True)
            },
            confidence=dict(zip(self.values, outcome.confidence[0].tolist(), strict=True)),
            version=self.number,
            round=str(outcome.deciding(0, 0).round),
            unfamiliar=bool(outcome.unfamiliar[0]),
            unused=unused,
            _load_precedents=partial(load_precedents, self.decider, self.experiences, situation, outcome),
        )


class Base:
    """A fitted store: lazy, read-only and safe to share between threads. `dpipe.open` makes one."""

    def __init__(self, store: str | os.PathLike[str], version: int | None = None) -> None:
        self._store = Store.open(store)
        self._served = Served(self._store, version)

    def __repr__(self) -> str:
        return f"<dpipe base at {self._store.root}, version {self.version}>"

    @property
    def version(self) -> int:
        return self._served.number

    @property
    def epsilons(self) -> list[float]:
        return [spectrum.epsilon for spectrum in self._served.version.maps.spectra]

    @property
    def levels(self) -> list[int]:
        return list(self._served.version.maps.levels)

    def refresh(self) -> None:
        """Move to the version that the store serves now."""
        if read_state(self._store).served != self.version:
            self._served = Served(self._store, None)

    def decide(self, situation: Mapping[str, object], deadline: float | None = None) -> Decision:
        """The best action within `deadline` seconds.

        The first round always runs. A later one begins only if its recent cost fits in the time left.
        """
        if deadline is not None and not (isinstance(deadline, Real) and deadline >= 0):
            raise InputError(f"deadline is {deadline!r}. Give seconds, 0 or more, or None for no limit.")
        started, served = time.perf_counter(), self._served
        decider = served.decider
        points, unused = decider.situations.encoder.encode_one(situation)
        around = decider.surround(points)
        if deadline is None:
            return served.decision(points, unused, decider.run(decider.rounds[-1], around))
        best = first = decider.run(decider.rounds[0], around)
        first_cost = time.perf_counter() - started
        # The best round that fits: the ones before it would only be replaced.
        for index in reversed(range(1, len(decider.rounds))):
            begun, costs = time.perf_counter(), served.costs[index]
            if begun - started + first_cost * median(costs) <= deadline:
                best = decider.run(decider.rounds[index], around, first)
                served.costs[index] = (*costs[1:], (time.perf_counter() - begun) / first_cost)
                break
        return served.decision(points, unused, best)

    def refine(self, situation: Mapping[str, object]) -> Iterator[Decision]:
        """A decision from each round. Each round scored above the one before it on held-out rows."""
        served = self._served
        points, unused = served.decider.situations.encoder.encode_one(situation)
        around, first = served.decider.surround(points), None
        for round in served.decider.rounds:
            outcome = served.decider.run(round, around, first)
            first = first or outcome
            yield served.decision(points, unused, outcome)

    def decide_many(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """A row for each of the frame's, with its index: the action's parts, then confidence and evidence."""
        from dpipe.query.frames import decide_frame

        return decide_frame(self._served, frame)

    def eigenvalues(self, epsilon: float) -> Floats:
        """The non-trivial eigenvalues, largest first."""
        return np.array(_spectrum(self._served, epsilon).eigenvalues)

    def map(self, epsilon: float, level: int) -> LazyMap:
        served = self._served
        spectrum = _spectrum(served, epsilon)
        psi = Rows.of_array(self._store, f"{spectrum.folder}/psi")
        scale = np.array(spectrum.eigenvalues) ** _level(level)
        return LazyMap(served.version.nodes.of_experiences(self._store), psi, scale)

    def embed(self, frame: "pd.DataFrame", epsilon: float, level: int) -> Floats:
        """Nyström coordinates of new situations, comparable with `map(epsilon, level)`."""
        from dpipe.query.frames import encode_frame

        served = self._served
        return embed(
            served.decider, _spectrum(served, epsilon), _level(level), encode_frame(served, frame).points
        )


def _spectrum(served: Served, epsilon: float) -> Eigenpairs:
    spectra = served.version.maps.spectra
    for spectrum in spectra:
        if math.isclose(spectrum.epsilon, epsilon, rel_tol=1e-9):
            return spectrum
    stored = ", ".join(str(spectrum.epsilon) for spectrum in spectra)
    raise InputError(f"This version has no map for epsilon {epsilon}. Use one of {stored}.")


def _level(level: int) -> int:
    if not isinstance(level, int | np.integer) or level < 1:
        raise InputError(f"level is {level!r}. Give a whole number of 1 or more, such as one of `levels`.")
    return int(level)
