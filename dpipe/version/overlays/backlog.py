"""Which of the changes since a version was fitted its overlay takes in.

It takes them all if they fit. Otherwise the latest adds wait for a re-fit, each as a whole, and decisions are
those of the store before these adds. A withdrawal never waits.
"""

import logging
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from dpipe.errors import InputError
from dpipe.space.schema import Schema
from dpipe.version.overlays.overlay import Late, Overlay
from dpipe.version.record import Version
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import Retired, read_retired
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store
from dpipe_storage.tables import Member

# Every decision scans the late experiences, and a base holds them in memory.
MOST_LATE_CELLS = 1 << 23

logger = logging.getLogger("dpipe")


class UnreadableError(InputError):
    """A fit has taken in a table that an earlier version cannot encode."""

    def __init__(self, experience: int, cause: InputError) -> None:
        super().__init__(str(cause))
        self.experience = experience


@dataclass(frozen=True)
class Reach:
    """The experiences that vote are those before `stop` that are not retired."""

    stop: int
    retired: Retired

    def standing_from(self, start: int) -> int:
        first, last = self.retired.before(np.array([start, self.stop]))
        return self.stop - start - int(last - first)


def stands_as_fitted(store: Store, contents: Contents, fitted: Contents) -> bool:
    """Whether the same experiences stand in both. Some may have come and gone in between."""
    if contents == fitted or contents.count != fitted.count:
        return contents == fitted
    return not Reach(contents.numbered, read_retired(store, contents.retirements)).standing_from(
        fitted.numbered
    )


def reach_of(store: Store, state: State, schema: Schema, start: int, before: int | None = None) -> Reach:
    """For a version whose first late experience is `start`. The add that brought `before` waits too."""
    most = MOST_LATE_CELLS // schema.width
    reach = Reach(state.contents.numbered, read_retired(store, state.contents.retirements))
    if before is not None:
        reach = _reach_before(store, state, before)
    # Rows that a waiting add has replaced stand again, so one step back may not be enough.
    while reach.standing_from(start) > most:
        first_too_many = reach.retired.at_place(reach.retired.place_of(np.array([start])) + most)
        reach = _reach_before(store, state, int(first_too_many[0]))
    return reach


def count_waiting(store: Store, contents: Contents, reach: Reach) -> int:
    return Reach(contents.numbered, read_retired(store, contents.retirements)).standing_from(reach.stop)


def read_overlay(
    store: Store, state: State, version: Version, start: int, earlier: tuple[Reach, Overlay] | None
) -> tuple[Reach, Overlay]:
    """What an `earlier` overlay of this version has read is not read again."""
    reach = reach_of(store, state, version.schema, start)
    cause = "they are more than a base holds in memory"
    while True:
        try:
            schema, late = _read(store, state.contents, version, start, reach, earlier)
            break
        except UnreadableError as error:
            reach = reach_of(store, state, version.schema, start, error.experience)
            cause = f"this version cannot read them ({error})"
    if waiting := count_waiting(store, state.contents, reach):
        logger.warning(
            f"The latest {waiting:,} experiences do not vote yet, because {cause}. "
            f"Run `dpipe refit {store.root}`."
        )
    return reach, Overlay(version.schema, schema, start, late, reach.retired)


def _read(
    store: Store,
    contents: Contents,
    version: Version,
    start: int,
    reach: Reach,
    earlier: tuple[Reach, Overlay] | None,
) -> tuple[Schema, Late | None]:
    known: tuple[Schema, Late | None] = (version.schema, None)
    if earlier is not None and (late := earlier[1].late) is not None and earlier[0].stop <= reach.stop:
        # If one of them has been retired, its words and actions must go too.
        standing = reach.retired.standing(start, earlier[0].stop)
        if np.array_equal(standing, np.sort(late.members[:, Member.EXPERIENCE])):
            known = (earlier[1].schema, late)
            start = earlier[0].stop
    if not reach.standing_from(start):
        return known
    from dpipe.version.overlays.late_rows import read_late

    return read_late(store, version, contents, reach.retired.standing(start, reach.stop), known)


def _reach_before(store: Store, state: State, experience: int) -> Reach:
    """The store just before the add that brought this experience, less what has been withdrawn since."""
    from dpipe.ingest.changes.forms import find_predecessors

    entries = bisect_right(
        range(state.entries + 1), experience, key=lambda count: read_state(store, count).contents.numbered
    )
    then = read_state(store, entries - 1).contents
    later = state.contents.since(then)
    withdrawn = read_retired(store, tuple(each for each in later if each.withdrawn)).numbers
    held = read_retired(store, tuple(each for each in later if each.held)).numbers
    replaced = read_retired(store, tuple(each for each in later if each.replaced)).numbers
    # To withdraw a waiting correction is to withdraw the experience that still votes in its place.
    superseded = find_predecessors(
        store, state, withdrawn[withdrawn >= then.numbered], replaced[replaced < then.numbered]
    )
    gone = [read_retired(store, then.retirements).numbers, withdrawn, held, superseded]
    return Reach(then.numbered, Retired(np.unique(np.concatenate(gone))))
