"""The log: numbered, create-only entries whose fold is the store's state.

Data is made durable first and its entry last. There are no locks: a writer that loses the race for a number
reads the log again, checks again and retries.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from storage.batches import Batch
from storage.store import Store


class Add(msgspec.Struct, frozen=True, tag="add"):
    batches: tuple[Batch, ...]
    roles: dict[str, Any]


class Publish(msgspec.Struct, frozen=True, tag="publish"):
    """Versions are numbered from 1, in the order of these entries."""

    record: str
    batches: int  # it was fitted on the log's first so many
    roles: dict[str, Any]


class Serve(msgspec.Struct, frozen=True, tag="serve"):
    version: int
    replaces: int | None


Event = Add | Publish | Serve


@dataclass(frozen=True)
class Entry:
    time: datetime
    event: Event


@dataclass(frozen=True)
class State:
    entries: int = 0
    batches: tuple[Batch, ...] = ()
    versions: tuple[Publish, ...] = ()
    served: int | None = None
    # What the user last said of the columns.
    roles: dict[str, Any] = field(default_factory=dict)

    def after(self, event: Event) -> "State":
        state = replace(self, entries=self.entries + 1)
        match event:
            case Add():
                return replace(state, batches=self.batches + event.batches, roles=event.roles)
            case Publish():
                return replace(state, versions=(*self.versions, event), roles=event.roles)
            case Serve():
                return replace(state, served=event.version)


def read_state(store: Store) -> State:
    # Up to the highest number, so that a lost entry is an error and not a shorter history.
    last = max((int(path.stem) for path in store.path("log").glob("[0-9]" * 8 + ".json")), default=0)
    state = State()
    for number in range(1, last + 1):
        state = state.after(store.read(_key(number), Entry).event)
    return state


def append(store: Store, propose: Callable[[State], Event | None]) -> State:
    """Log what `propose` makes of the latest state, unless that is None."""
    while True:
        state = read_state(store)
        event = propose(state)
        if event is None:
            return state
        if store.write(_key(state.entries + 1), Entry(datetime.now(UTC), event)):
            return state.after(event)


def _key(number: int) -> str:
    return f"log/{number:08d}.json"
