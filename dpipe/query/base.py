"""`Base`, which users hold: a store that is open for deciding."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from copy import copy
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.errors import InputError
from dpipe.forks import Lock, delays_fork
from dpipe.query.bookmark import Bookmark, VersionOrState, open_at
from dpipe.query.decision import Decision
from dpipe.query.info import feature_weights
from dpipe.query.limits.accepting import Accept
from dpipe.query.limits.conditions import Where
from dpipe.query.precedents import Precedent
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.opening import deciding, open_version
from dpipe.query.serving.policy import lacks_policy
from dpipe.query.serving.question import PLAINLY, DecideOptions
from dpipe.query.serving.served import Served
from dpipe.query.similar import SimilarOptions, similar_to
from dpipe.space.points import Floats
from dpipe.version.coordinates import LazyMap, checked_level, spectrum_at
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import read_state
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

    from dpipe.query.following.watch import Watch


class Base:
    """A fitted store that is open for deciding. `dpipe.open` makes one.

    It is read-only, and keeps deciding from the same data until you call `refresh`. It is safe to share
    between threads, to fork and to pickle.

    Examples:
        >>> base = dpipe.open("store")
        >>> base.version, base.epsilons
        (1, [0.5])
    """

    @delays_fork
    def __init__(self, store: str | os.PathLike[str], version: VersionOrState = None) -> None:
        self._store = Store.open(store)
        self._opened: OpenVersion | None
        self._opened, self._bookmark = open_at(self._store, version)
        # A slow refresh must not undo a later one.
        self._opening = Lock()

    def __repr__(self) -> str:
        return f"<dpipe base at {self._store.root}, version {self.version}>"

    def __copy__(self) -> "Base":
        """The copy shares what has been read, and is refreshed by itself."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _opening=Lock())
        return twin

    def __getstate__(self) -> tuple[Store, Bookmark]:
        return self._store, self._bookmark

    def __setstate__(self, state: tuple[Store, Bookmark]) -> None:
        # It opens at its first use, so that it can be refreshed even if its version has been pruned.
        self._store, self._bookmark = state
        self._opened = None
        self._opening = Lock()

    @property
    def _current(self) -> OpenVersion:
        return self._opened or self._open_bookmark()

    @property
    def _served(self) -> Served:
        return deciding(self._current)

    @delays_fork
    def _open_bookmark(self) -> OpenVersion:
        with self._opening:
            self._opened = self._opened or self._bookmark.open(self._store)
            return self._opened

    @property
    def version(self) -> int:
        """The number of the version that decides."""
        return self._current.number

    @property
    def state(self) -> str:
        """The text that names the version and its added rows. `dpipe.open(store, at=state)` returns to it."""
        return self._current.state_name

    @property
    def epsilons(self) -> list[float]:
        """The kernel widths ε for which the version has maps."""
        return [spectrum.epsilon for spectrum in self._current.version.maps.spectra]

    @property
    def levels(self) -> list[int]:
        """The levels, or numbers of diffusion steps, that the fit tried."""
        return list(self._current.version.maps.levels)

    @property
    def weights(self) -> dict[str, float]:
        """Each feature's weight in the distance, from 0 to 1, largest first."""
        return feature_weights(self._current.version)

    @delays_fork
    def refresh(self) -> None:
        """Move to the version that the store serves now, with the rows added and withdrawn since its fit.

        Examples:
            >>> base = dpipe.open("store")
            >>> _ = dpipe.add("store", "today.csv")
            >>> base.refresh()  # the rows of today.csv vote from here on
        """
        with self._opening:
            state = read_state(self._store)
            earlier = self._opened
            if earlier is not None and earlier.is_current(state):
                return
            opened = open_version(self._store, None, state=state, earlier=earlier)
            self._opened = opened
            self._bookmark = Bookmark.of(state)
            if earlier is not None and earlier.by_value and not opened.by_value:
                logging.getLogger("dpipe").warning(lacks_policy(opened.number))

    def warm_up(self) -> None:
        """Load the compiled code and the stored rows now, so that the first decisions are quick too.

        A service should call this as it starts. It takes under a second, or half a minute the first time on a
        machine. Without it, a process decides with NumPy at first, about ten times more slowly, and loads the
        compiled code in the background after a few hundred decisions. The answers are the same.

        Examples:
            >>> base = dpipe.open("store")
            >>> base.warm_up()
        """
        LOADER.load()
        if isinstance(opened := self._current, Served):
            delays_fork(opened.prepare_rounds)()
        delays_fork(opened.experiences.preload)()

    @delays_fork
    def decide(
        self,
        situation: Mapping[str, object],
        deadline: float | None = None,
        *,
        min_confidence: float = 0.0,
        accept: Accept | Where | None = None,
        where: Where | None = None,
    ) -> Decision:
        """Decide the best action for one situation.

        The first round always runs, so there is always an answer. After it comes the best round whose recent
        running time fits in the time left. A version with a policy has one round, which decides by value.

        Args:
            situation: The features' values by name. An absent feature counts as missing, but at least one
                must be present. Other keys are ignored, unless one looks like a misspelling of an absent
                feature, which is an error.
            deadline: The time allowed, in seconds. The default is no limit.
            min_confidence: A part whose confidence is lower than this, from 0 to 1, is left undecided.
            accept: The actions that may be decided: conditions such as `{"Approach": ["MoveTo", "Wait"]}`,
                or a function that is called with one action after another, best first, until it returns true.
                If no action is accepted, every part is `None`.
            where: Conditions on the stored columns, such as `{"Level": "High", "DistanceKm": {"<": 5}}`. Only
                the experiences that meet them all are precedents. If none does, every part is `None`.

        Examples:
            >>> base = dpipe.open("store")
            >>> base.decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5}).action
            {'Approach': 'RushTo', 'Handling': 'Disperse'}
        """
        if deadline is None and accept is None and where is None and min_confidence == 0:
            return self._served.decide_situation(situation, PLAINLY)
        return self._decide(situation, deadline, DecideOptions(min_confidence, accept, where=where))

    def _decide(
        self, situation: Mapping[str, object], deadline: float | None, decide_options: DecideOptions
    ) -> Decision:
        if deadline is None:
            return self._served.decide_situation(situation, decide_options)
        if not (isinstance(deadline, Real) and deadline >= 0):
            raise InputError(f"deadline is {deadline!r}. Give seconds, 0 or more, or None for no limit.")
        started = time.perf_counter()
        served = self._served.under(decide_options)
        return served.decide_in_time(served.question(situation, decide_options), started, deadline)

    def refine(
        self,
        situation: Mapping[str, object],
        *,
        min_confidence: float = 0.0,
        accept: Accept | Where | None = None,
        where: Where | None = None,
    ) -> Iterator[Decision]:
        """Yield a decision from each round in turn. Each round beat the one before it on held-out rows.

        Args:
            situation: The features' values by name. An absent feature counts as missing, but at least one
                must be present. Other keys are ignored, unless one looks like a misspelling of an absent
                feature, which is an error.
            min_confidence: A part whose confidence is lower than this, from 0 to 1, is left undecided.
            accept: The actions that may be decided: conditions such as `{"Approach": ["MoveTo", "Wait"]}`,
                or a function that is called with one action after another, best first, until it returns true.
                If no action is accepted, every part is `None`.
            where: Conditions on the stored columns, such as `{"Level": "High", "DistanceKm": {"<": 5}}`. Only
                the experiences that meet them all are precedents. If none does, every part is `None`.

        Examples:
            >>> base = dpipe.open("store")
            >>> *earlier, best = base.refine({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
            >>> best.action
            {'Approach': 'RushTo', 'Handling': 'Disperse'}
        """
        options = DecideOptions(min_confidence, accept, where=where)
        served = delays_fork(self._served.under)(options)
        question = delays_fork(served.question)(situation, options)
        decisions = served.refine(question)
        advance = delays_fork(lambda: next(decisions, None))
        while (decision := advance()) is not None:
            yield decision

    @delays_fork
    def follow(
        self,
        situation: Mapping[str, object],
        *,
        min_confidence: float = 0.0,
        accept: Accept | Where | None = None,
        where: Where | None = None,
    ) -> "Watch":
        """Decide a situation, and keep watching it: what to expect, what to find out next, and what changes.

        Args:
            situation: The features' values by name, as far as they are known. It may be empty.
            min_confidence: As for `decide`.
            accept: As for `decide`.
            where: As for `decide`.

        Examples:
            >>> watch = dpipe.open("store").follow({"Level": "High", "DistanceKm": 6.5})
            >>> watch.decision.action["Approach"], watch.next_feature
            ('RushTo', 'Crowd')
        """
        from dpipe.query.following.watch import Watch

        options = DecideOptions(min_confidence, accept, where=where)
        return Watch(self._served.under(options), situation, options)

    @delays_fork
    def decide_many(
        self,
        frame: object,
        *,
        min_confidence: float = 0.0,
        accept: Accept | Where | None = None,
        where: Where | None = None,
    ) -> "pd.DataFrame":
        """Decide every row of a table.

        Args:
            frame: A table of situations: a data frame, an array or a path.
            min_confidence: A part whose confidence is lower than this, from 0 to 1, is left undecided.
            accept: The actions that may be decided, as for `decide`. With
                `{"Approach": {"column": "Allowed"}}`, each row lists its own in that column.
            where: Conditions that the precedents must meet, as for `decide`.

        Returns:
            A pandas DataFrame with the columns of `dpipe decide`, but for `row`, the id and those kept. It
                keeps the table's index, if the table has one. A Dask DataFrame gives another, with the same
                partitions, and nothing is decided until you compute it. Its workers must see the store.

        Examples:
            >>> decided = dpipe.open("store").decide_many("new.csv")
            >>> len(decided), list(decided.columns[:2])
            (3, ['Approach', 'Handling'])
        """
        from dpipe.query.tables.frames import decide_frame
        from dpipe.query.tables.lazy import decide_lazily, is_partitioned

        options = DecideOptions(min_confidence, accept, where=where)
        if is_partitioned(frame):
            # A refresh changes the version and its bookmark one after the other.
            with self._opening:
                held = copy(self)
            return decide_lazily(held._served, held._bookmark, frame, options)
        return decide_frame(self._served, frame, options)

    @delays_fork
    def similar(
        self,
        situation: Mapping[str, object],
        count: int = 10,
        *,
        level: int | None = None,
        epsilon: float | None = None,
        where: Where | None = None,
    ) -> list[Precedent]:
        """Return the experiences that are nearest to a situation, nearest first, whatever their actions.

        Nothing is voted on, so each one's `share` is 0.

        Args:
            situation: The features' values by name, as for `decide`.
            count: How many experiences to return, at most.
            level: The number of diffusion steps of the map to search in. Each `distance` is then the
                diffusion distance, and rows added since the fit are not found. By default, the search is in
                the weighted features.
            epsilon: The kernel width of that map, which is one of `epsilons`. The default is the widest.
            where: Conditions that the experiences must meet, as for `decide`.

        Examples:
            >>> base = dpipe.open("store")
            >>> nearest = base.similar({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5}, count=3)
            >>> [each.values["Level"] for each in nearest]
            ['High', 'High', 'High']
        """
        return similar_to(self._current, situation, SimilarOptions(count, level, epsilon, where))

    def eigenvalues(self, epsilon: float) -> Floats:
        """Return a map's non-trivial eigenvalues, largest first.

        Args:
            epsilon: The map's kernel width, which is one of `epsilons`.

        Examples:
            >>> values = dpipe.open("store").eigenvalues(0.5)
            >>> bool(1 > values[0] > values[-1])
            True
        """
        return np.array(spectrum_at(self._current.version.maps, epsilon).eigenvalues)

    @delays_fork
    def map(self, epsilon: float | None = None, level: int = 1, *, raw: bool = False) -> LazyMap:
        """Return the diffusion coordinates of the fitted experiences.

        Args:
            epsilon: The kernel width, which is one of `epsilons`. The default is the widest.
            level: The number of diffusion steps, 1 or more.
            raw: Whether to give the coordinates γᵗψ as they were computed. By default, disconnected pieces of
                the graph are laid out side by side.

        Returns:
            A lazy array with a row for each fitted experience, in the order added. Index it, or pass it to
                `numpy.asarray`.

        Examples:
            >>> dpipe.open("store").map(level=4)[:10].shape
            (10, 32)
        """
        opened = self._current
        spectrum = spectrum_at(opened.version.maps, epsilon)
        psi = Rows.of_array(self._store, f"{spectrum.folder}/psi")
        scale = np.array(spectrum.eigenvalues) ** checked_level(level)
        retired = read_retired(self._store, opened.fitted.retirements)
        layout = None if raw else opened.layout(spectrum)
        return LazyMap(opened.version.nodes.of_experiences(self._store), retired, psi, scale, layout)

    @delays_fork
    def embed(
        self, frame: object, epsilon: float | None = None, level: int = 1, *, raw: bool = False
    ) -> Floats:
        """Place new situations in a map by Nyström's extension, in the same coordinates as `map`.

        Args:
            frame: A table of situations: a data frame, an array or a path.
            epsilon: The kernel width, which is one of `epsilons`. The default is the widest.
            level: The number of diffusion steps, 1 or more.
            raw: Whether to give the coordinates γᵗψ as they were computed. By default, disconnected pieces of
                the graph are laid out side by side.

        Examples:
            >>> dpipe.open("store").embed("new.csv", level=4).shape
            (3, 32)
        """
        from dpipe.query.tables.frames import encode_frame

        opened = self._current
        spectrum = spectrum_at(opened.version.maps, epsilon)
        encoded = encode_frame(opened, frame)
        return opened.embed(encoded.points, encoded.unused, spectrum, checked_level(level), raw=raw)


def version_in(base: Base) -> OpenVersion:
    """Return the version that a base holds now. It is no method, since users have no need of it."""
    return base._current
