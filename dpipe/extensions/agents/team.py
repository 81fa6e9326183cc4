"""Deciding with a team of agents. The highest bidder that is present decides."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from dpipe.deferred import deferred
from dpipe.errors import InputError
from dpipe.extensions.agents.regions import Regions
from dpipe.forks import Lock, delays_fork
from dpipe.query.base import Base
from dpipe.query.decision import Decision
from dpipe.query.limits.accepting import Accept
from dpipe.query.limits.conditions import Where
from dpipe.query.roster import agent_store, read_roster
from dpipe.query.serving.question import DecideOptions
from dpipe.space.cells import sketch
from dpipe.space.encoder import Encoder
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe_storage.backends.files import PrunedError
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store, StoreError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Answer = TypeVar("Answer")

RETRY_SECONDS = 60

logger = logging.getLogger("dpipe")


class _Agent(Base):
    def decide_one(
        self, situation: Mapping[str, object], deadline: float | None, decide_options: DecideOptions
    ) -> Decision:
        return self._decide(situation, deadline, decide_options)

    def decide_rows(
        self, table: "pa.RecordBatch", rows: Ints, decide_options: DecideOptions
    ) -> "pd.DataFrame":
        from dpipe.ingest.encode import encode_table
        from dpipe.query.tables.frames import accept_cells, decide_encoded, with_state

        # The agent encodes the rows itself, because its store may have changed since the split.
        served = self._served
        own = table.take(rows)
        encoded = encode_table(served.encoder, own)
        decided = decide_encoded(served, encoded, decide_options, accept_cells(decide_options, own))
        return with_state(served, decided).set_axis(rows)


class Team:
    """The agents of a split store, open for deciding. `dpipe.open_team` makes one.

    It is read-only and safe to share between threads. It opens each agent's store when that is first needed.

    Examples:
        >>> team = dpipe.open_team("team")
        >>> team.decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5}).action
        {'Approach': 'RushTo', 'Handling': 'Disperse'}
    """

    @delays_fork
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Store.at(folder)
        self._roster = read_roster(self._folder)
        self._encoder = Encoder(self._roster.schema, self._folder)
        self._regions = Regions(
            *(map_chunk(self._folder, f"{self._roster.regions}/{name}") for name in ("centres", "handicaps"))
        )
        self._numbers = range(1, self._roster.origin.agents + 1)
        self._opened: dict[int, _Agent] = {}
        self._retry_at: dict[int, float] = {}  # for the agents whose stores have failed
        self._opening = Lock()

    def __repr__(self) -> str:
        return f"<dpipe team of {len(self._numbers)} agents at {self._folder.root}>"

    def __reduce__(self) -> tuple[type["Team"], tuple[str]]:
        return Team, (self._folder.root,)

    @property
    def agents(self) -> dict[int, str]:
        """Each agent's store, by its number."""
        return {number: agent_store(self._folder, number).root for number in self._numbers}

    def refresh(self) -> None:
        """Take up changes in the agents' stores, and try again the agents whose stores had failed."""
        with self._opening:
            self._opened = {}
            self._retry_at = {}

    @delays_fork
    def decide(
        self,
        situation: Mapping[str, object],
        deadline: float | None = None,
        *,
        min_confidence: float = 0.0,
        accept: Accept | Where | None = None,
        where: Where | None = None,
        absent: Iterable[int] = (),
    ) -> Decision:
        """Decide one situation by the highest bidder that is present and whose store can be read.

        Args:
            situation: The features' values by name, as for `dpipe.Base.decide`.
            deadline: The time allowed, in seconds. The default is no limit.
            min_confidence: A part whose confidence is lower than this, from 0 to 1, is left undecided.
            accept: The actions that may be decided, as for `dpipe.Base.decide`.
            where: Conditions that the precedents must meet. The agent that decides applies them to its own
                experiences.
            absent: The numbers of agents that may not decide.

        Examples:
            >>> dpipe.open_team("team").decide({"Level": "High", "Crowd": "yes"}, absent=[1]).agent
            2
        """
        started = time.perf_counter()
        away = self._checked(absent)

        def ask(agent: _Agent, outside: bool) -> Decision:
            left = deadline
            if deadline is not None and isinstance(deadline, Real) and deadline > 0:
                left = max(0.0, started + deadline - time.perf_counter())
            return agent.decide_one(situation, left, DecideOptions(min_confidence, accept, outside, where))

        bids = self._bids(self._encoder.encode_one(situation)[0])
        for number in ((-bids[0]).argsort(kind="stable") + 1).tolist():
            question = partial(ask, outside=bool(self._is_outside(bids, number)[0]))
            if number not in away and (decision := self._ask(number, question)) is not None:
                return deferred(Decision, **vars(decision) | {"agent": number})
        raise self._all_absent()

    @delays_fork
    def decide_many(
        self,
        frame: object,
        *,
        min_confidence: float = 0.0,
        accept: Accept | Where | None = None,
        where: Where | None = None,
        absent: Iterable[int] = (),
    ) -> "pd.DataFrame":
        """Decide every row of a table, as `dpipe.Base.decide_many` does, with the further column `agent`.

        Args:
            frame: A table of situations: a data frame, an array or a path.
            min_confidence: A part whose confidence is lower than this, from 0 to 1, is left undecided.
            accept: The actions that may be decided, as for `dpipe.Base.decide_many`.
            where: Conditions that the precedents must meet, as for `decide`.
            absent: The numbers of agents that may not decide.

        Examples:
            >>> dpipe.open_team("team").decide_many("new.csv", absent=[1])["agent"].tolist()
            [2, 2, 2]
        """
        decide_options = DecideOptions(min_confidence, accept, where=where)
        away = self._checked(absent)
        return _joined(
            [self._decide_piece(*piece, decide_options, away) for piece in self._read(frame)], frame
        )

    @delays_fork
    def bids(self, frame: object) -> "pd.DataFrame":
        """Return each agent's bid for each row, without reading any agent's store. The highest bid wins.

        Args:
            frame: A table of situations: a data frame, an array or a path.

        Examples:
            >>> dpipe.open_team("team").bids("new.csv").shape
            (3, 2)
        """
        import pandas as pd

        return _joined([pd.DataFrame(bids, columns=self._numbers) for _, bids in self._read(frame)], frame)

    def _bids(self, points: Points) -> Floats:
        return self._regions.bids(sketch(self._roster.distance(points), self._encoder.word_counts))

    def _is_outside(self, bids: Floats, number: int) -> Mask:
        """Mark the situations that lie beyond an agent's region and its margin."""
        reach = self._roster.reaches[number - 1] if self._roster.reaches else 0.0
        own = bids[:, number - 1]
        outside: Mask = (own < bids.max(axis=1)) & (own <= -reach)
        return outside

    def _read(self, frame: object) -> Iterator[tuple["pa.RecordBatch", Floats]]:
        from dpipe.query.tables.frames import read_encoded, sources_of

        for table, encoded in read_encoded(self._encoder, sources_of(frame)):
            yield table, self._bids(encoded.points)

    def _decide_piece(
        self, table: "pa.RecordBatch", bids: Floats, decide_options: DecideOptions, away: set[int]
    ) -> "pd.DataFrame":
        """Have each row decided by its highest bidder that is present, and return the answers in order."""
        import pandas as pd

        from dpipe.ingest.schema.naming import free_name

        present = [number for number in self._numbers if number not in away]
        waiting = np.ones(len(table), bool)
        answers = list[pd.DataFrame]()
        while waiting.any() or not answers:
            if not present:
                raise self._all_absent()
            best = np.take(present, bids[:, np.subtract(present, 1)].argmax(axis=1))
            number = int(best[waiting][0]) if waiting.any() else present[0]
            own = waiting & (best == number)
            outside = self._is_outside(bids, number)
            is_outside = bool(outside[own].any())
            rows = np.flatnonzero(own & (outside == is_outside))
            asked = replace(decide_options, outside=is_outside)
            answer = self._ask(
                number, partial(_Agent.decide_rows, table=table, rows=rows, decide_options=asked)
            )
            if answer is None:
                present.remove(number)
                continue
            # Before `novelty` and `state`, so that it keeps the place that scripts know.
            answer.insert(answer.shape[1] - 2, free_name("agent", answer), number)
            answers.append(answer)
            waiting[rows] = False
        return pd.concat(answers).sort_index()

    def _ask(self, number: int, question: Callable[[_Agent], Answer]) -> Answer | None:
        """Return the agent's answer, or None if its store cannot be read."""
        if time.monotonic() < self._retry_at.get(number, 0):
            return None
        try:
            try:
                return question(self._agent(number))
            except PrunedError:  # it has been fitted again
                self._opened.pop(number, None)
                return question(self._agent(number))
        except StoreError as error:
            self._opened.pop(number, None)
            self._retry_at[number] = time.monotonic() + RETRY_SECONDS
            logger.warning(f"Agent {number} is absent, and is tried again in {RETRY_SECONDS} s. {error}")
            return None

    def _agent(self, number: int) -> _Agent:
        if (agent := self._opened.get(number)) is None:
            with self._opening:
                agent = self._opened.get(number) or _Agent(agent_store(self._folder, number).root)
                self._opened[number] = agent
        return agent

    def _checked(self, absent: Iterable[int]) -> set[int]:
        numbers = list(absent) if isinstance(absent, Iterable) else [None]
        if not all(isinstance(number, Integral) and number in self._numbers for number in numbers):
            raise InputError(f"absent is {absent!r}. Give a list of agents, from 1 to {len(self._numbers)}.")
        return {int(number) for number in numbers if number is not None}

    def _all_absent(self) -> StoreError:
        return StoreError(
            f"Every agent of {self._folder.root} is absent. List fewer agents in `absent`, or restore their "
            "stores and call refresh()."
        )


def open_team(folder: str | os.PathLike[str]) -> Team:
    """Open the agents that `dpipe.split` made.

    Args:
        folder: The folder or URL that was the split's `output`.

    Examples:
        >>> list(dpipe.open_team("team").agents)
        [1, 2]
    """
    return Team(folder)


def _joined(pieces: list["pd.DataFrame"], frame: object) -> "pd.DataFrame":
    import pandas as pd

    joined = pd.concat(pieces, ignore_index=True)
    return joined.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else joined
