"""Erasing from the recorded decisions and the confirmations.

A record is an erased row's if it has the row's id, or all its features. Other cases may have those features
too, so the second rule never applies where an experience that stays has them.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from dpipe.ingest.blocks import read_numbered, read_standing
from dpipe.ingest.changes.fingerprints import Fingerprint, of_ids, of_values
from dpipe.ingest.columns import hash_words
from dpipe.query.recording.recorded import id_column, situation_of, table_of
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe.space.values import as_word
from dpipe.version.record import Version
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.journal.lookup import hours_with
from dpipe_storage.journal.upkeep import journals_of
from dpipe_storage.state import State
from dpipe_storage.store import Store

# Features tell cases apart if at most so many other cases' records are expected to have a given row's.
MOST_CHANCE_MATCHES = 0.05


def erase_records_of_ids(store: Store, ids: Sequence[object]) -> None:
    """An id may have been decided without ever becoming an experience."""
    words = list({as_word(each) for each in ids} - {""})
    is_erased = partial(_has_id, hash_words(pa.array(words, pa.string())))
    for journal in journals_of(store):
        for hour in hours_with(journal, words):
            journal.drop(hour, is_erased)


def erase_records_of_rows(store: Store, state: State, version: Version, numbers: Ints) -> None:
    """Delete the records of these retired experiences, in one pass over the journals."""
    hours = [(journal, hour) for journal in journals_of(store) for hour in journal.hours()]
    if not (hours and len(numbers)):
        return
    schema = version.schema
    rows = partial(read_numbered, store, state.contents.batches, numbers)
    ids = _distinct_hashes(of_ids(id_column(schema)), rows())
    # Equal features may be chance. A record without an id needs one of these reasons, and another id both.
    records = sum(segment.rows for journal, hour in hours for segment in journal.segments(hour))
    reasons = [state.erasure is not None, records * _chance_of_match(version) <= MOST_CHANCE_MATCHES]
    features = list(dict.fromkeys(feature.column for feature in schema.features))
    by_features = of_values(features)
    own = _unshared(store, state, by_features, rows()) if any(reasons) else ids[:0]

    def is_erased(table: pa.Table) -> Mask:
        if not len(own):
            return _has_id(ids, table)
        situations = [situation_of(schema, text) for text in table["situation"].to_pylist()]
        is_alike = np.isin(by_features.of_piece(table_of(situations, features, schema.notations)), own)
        if schema.id is not None and not all(reasons):
            is_alike &= [not as_word(situation.get(schema.id)) for situation in situations]
        return _has_id(ids, table) | is_alike

    for journal, hour in hours:
        journal.drop(hour, is_erased)


def _chance_of_match(version: Version) -> float:
    """Estimate how often two cases have equal features, as if the base had one more repeat than it does."""
    nodes = version.plain_nodes
    repeats = nodes.experiences - nodes.count + 1
    return 2 * repeats / (nodes.experiences * nodes.count)


def _has_id(ids: Hashes, table: pa.Table) -> Mask:
    return np.isin(hash_words(table["id"].combine_chunks()), ids)


def _distinct_hashes(fingerprint: Fingerprint, pieces: Iterable[pa.RecordBatch]) -> Hashes:
    """Without 0, which is the hash of nothing."""
    hashes = np.unique(np.concatenate([fingerprint.of_piece(piece) for piece in pieces]))
    return hashes.compress(hashes != 0)


def _unshared(
    store: Store, state: State, fingerprint: Fingerprint, pieces: Iterable[pa.RecordBatch]
) -> Hashes:
    """Return the hashes of these rows that no standing experience has."""
    hashes = _distinct_hashes(fingerprint, pieces)
    contents = state.contents
    retired = read_retired(store, contents.retirements)
    for _, piece in read_standing(store, contents.batches, 0, contents.numbered, retired):
        hashes = hashes[~np.isin(hashes, fingerprint.of_piece(piece))]
    return hashes
