"""Erasing words from the log, which repeats those that a schema file or ordered categories declare."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import pyarrow as pa

from dpipe.ingest.blocks import read_numbered, read_standing
from dpipe.ingest.columns import values_of
from dpipe.space.points import Ints
from dpipe.space.values import as_word, fold
from dpipe_storage.events import Add, Entry, Event, Publish, Rewrite
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.experiences.table_list import read_table_list
from dpipe_storage.log import read_state, write_checkpoint
from dpipe_storage.log_files import CHECKPOINTS, read_entry, replace_entry
from dpipe_storage.names import TABLE_LIST
from dpipe_storage.state import State
from dpipe_storage.store import Store

# For each column, some words as `_key` spells them.
Words = Mapping[str, set[str]]


def erase_declared_words(store: Store, state: State, erased: Ints) -> list[str]:
    """Take out the declared words that only these experiences have, and return the columns that had any."""
    if not len(erased):
        return []
    batches = state.contents.batches
    declared = defaultdict[str, set[str]](set)
    for _, entry in _entries(store, state):
        for column, words in _declared(entry.event):
            declared[column].update(map(_key, words))
    others = (
        piece for _, piece in read_standing(store, batches, 0, state.contents.numbered, Retired(erased))
    )
    absent = _not_in(read_numbered(store, batches, erased), declared)
    gone = _not_in(others, {column: words - absent.get(column, set()) for column, words in declared.items()})
    if gone:
        # The entries come last, since after a kill they tell a rerun what to erase.
        for batch in (batch for batch in batches if batch.tables):
            listed = read_table_list(store, batch.folder)
            layouts = tuple(_batch_without(gone, layout) for layout in listed.layouts)
            store.replace(f"{batch.folder}/{TABLE_LIST}", replace(listed, layouts=layouts))
        read_table_list.cache_clear()
        store.remove(CHECKPOINTS)
        for number, entry in _entries(store, read_state(store)):
            if (event := _event_without(gone, entry.event)) != entry.event:
                replace_entry(store, number, replace(entry, event=event))
        store.remove(CHECKPOINTS)
        write_checkpoint(store, read_state(store))
    return list(gone)


def _entries(store: Store, state: State) -> Iterator[tuple[int, Entry]]:
    return ((number, read_entry(store, number, Entry)) for number in range(1, state.entries + 1))


def _key(cell: object) -> str:
    return fold(as_word(cell))


def _not_in(pieces: Iterable[pa.RecordBatch], words: Words) -> Words:
    """Return the words that no piece has, reading no further than it takes."""
    unread = iter(pieces)
    while (words := {name: own for name, own in words.items() if own}) and (piece := next(unread, None)):
        for name in words.keys() & set(piece.column_names):
            words[name] = words[name].difference(map(_key, values_of(piece.column(name).unique())))
    return words


def _declared(event: Event) -> Iterator[tuple[str, Iterable[str]]]:
    if isinstance(event, Add | Publish):
        yield from event.roles.get("ordered", {}).items()
        for part, costs in event.roles.get("costs", {}).items():
            yield part, [*costs, *(decided for row in costs.values() for decided in row)]
    if isinstance(event, Add):
        yield from ((name, notation.order) for batch in event.batches for name, notation in batch.notations)


def _event_without(gone: Words, event: Event) -> Event:
    if isinstance(event, Rewrite):
        batches = {folder: _batch_without(gone, batch) for folder, batch in event.batches.items()}
        return msgspec.structs.replace(event, batches=batches)
    if isinstance(event, Add):
        event = msgspec.structs.replace(event, batches=tuple(_batch_without(gone, b) for b in event.batches))
    if isinstance(event, Add | Publish):
        event = msgspec.structs.replace(event, roles=_roles_without(gone, event.roles))
    return event


def _kept(gone: Words, column: str, words: Iterable[str]) -> list[str]:
    return [word for word in words if _key(word) not in gone.get(column, ())]


def _batch_without(gone: Words, batch: Batch) -> Batch:
    notations = (
        (name, replace(own, order=tuple(_kept(gone, name, own.order)))) for name, own in batch.notations
    )
    return replace(batch, notations=tuple(notations))


def _roles_without(gone: Words, roles: dict[str, Any]) -> dict[str, Any]:
    ordered = {name: _kept(gone, name, words) for name, words in roles.get("ordered", {}).items()}
    costs = {
        part: {
            right: {decided: own[right][decided] for decided in _kept(gone, part, own[right])}
            for right in _kept(gone, part, own)
        }
        for part, own in roles.get("costs", {}).items()
    }
    return roles | {key: own for key, own in {"ordered": ordered, "costs": costs}.items() if own}
