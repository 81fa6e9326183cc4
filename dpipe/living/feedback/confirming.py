"""Confirming recorded decisions, which makes experiences of them.

An experience has its decision's id, and is added by that id, so racing confirmations add it once. The journal
of confirmations is written afterwards. It tells a correction from a repeat, and `monitor` reads it.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import msgspec
import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.forks import Lock
from dpipe.ingest.changes.by_id import are_withdrawn
from dpipe.ingest.changes.history import History
from dpipe.ingest.columns import hash_words, notations_of, read_numbers, values_of
from dpipe.ingest.encode import encode_labels
from dpipe.ingest.sources.source import DECISION_ID, Source
from dpipe.living import ingest
from dpipe.living.feedback.experiences import as_experiences
from dpipe.living.feedback.recorder import FLUSH_SECONDS
from dpipe.messages import listed
from dpipe.progress import Progress
from dpipe.query.recording.recorded import (
    Recorded,
    RecordedAnswer,
    as_table,
    find_latest,
    id_column,
    records_of,
)
from dpipe.results import AddResult, ConfirmResult
from dpipe.settings import Reading
from dpipe.space.encoder import Encoder
from dpipe.space.parts.kinds import kind_of_part, typed_values
from dpipe.space.points import Ints
from dpipe.space.schema import Part, Schema
from dpipe.space.values import as_word
from dpipe.space.vocabulary import UNKNOWN_ACTION
from dpipe.version.record import read_version, why_no_action
from dpipe_storage.experiences.contents import PLAIN
from dpipe_storage.journal.lookup import find_rows
from dpipe_storage.journal.segments import Journal
from dpipe_storage.log import read_state
from dpipe_storage.store import Store

TABLE = "confirmations"
IDS_AT_ONCE = 50_000
LISTED_IDS = 10_000
# Only a table that `dpipe decide` wrote has these.
DECIDED_COLUMNS = {"round", "precedents"}
AMBIGUOUS = (
    "This action was confirmed before, and the id has since been decided in another situation. If the action "
    "is right for that one too, confirm it with --restore."
)
WITHDRAWN = "This id has been withdrawn. To make it an experience again, confirm it with --restore."

# The filled parts of an action, and any cells of the columns of time, group and weight.
Confirmed = dict[str, object]

# Adds that race must all but one plan again, so a process's threads take turns.
_adding = Lock()


def confirm(
    location: str, sources: Sequence[Source], progress: Progress, *, restore: bool = False
) -> ConfirmResult:
    store = Store.open(location)
    state = read_state(store)
    schema = read_version(store, state)[1].schema
    if not schema.parts:
        raise InputError(why_no_action(schema.awaited))
    if schema.episodes is not None:
        raise InputError("This store learns from rewards, so give its new steps to `dpipe add` instead.")
    result = ConfirmResult(
        added=0,
        replaced=0,
        experiences=state.contents.count,
        repeated=0,
        outdated=0,
        unknown=0,
        unknown_ids=[],
        refused=[],
    )
    given = (pair for source in sources for pair in _read(schema, source, progress))
    may_be_unread = any(set(source.columns) >= DECIDED_COLUMNS for source in sources)
    while some := list(islice(given, IDS_AT_ONCE)):
        news = _find_news(store, some, result, restore=restore)
        if may_be_unread and news and all(map(_is_as_decided, news)):
            raise InputError(
                "This is the output of `dpipe decide` with no action changed, so dpipe would learn from its "
                "own guesses. Correct the wrong actions. If all proved right, give only the ids and the "
                "actions."
            )
        may_be_unread = False
        if table := as_experiences(store, schema, news, result["refused"]):
            source = Source(table, Reading(repeats="skip"), TABLE, "The decisions")
            with _adding:
                added = ingest.add(
                    store.root, [source], None, progress, restore=restore, match_on=id_column(schema)
                )
            taken = set(table[id_column(schema)].to_pylist())
            if added["added"] < len(taken):
                withdrawn = _withdrawn(store, id_column(schema), sorted(taken))
                result["refused"] += [{"id": id, "reason": WITHDRAWN} for id in withdrawn]
                taken.difference_update(withdrawn)
            now = time.time_ns() // 1000
            if records := [each._replace(time=now) for each in news if each.id in taken]:
                Journal(store, "confirmations").append(as_table(records))
            _count(result, added)
    return result


def _read(schema: Schema, source: Source, progress: Progress) -> Iterator[tuple[str, Confirmed]]:
    """Yield each row's id and filled cells. A row with no action confirms nothing."""
    names = list(filter(None, [DECISION_ID, schema.id, "id"]))
    source = source.expecting([*schema.columns, *names], schema.notations, schema.aliases)
    ids = next((name for name in names if name in source.columns), schema.id or "id")
    parts = [part.name for part in schema.parts]
    if ids not in source.columns or not set(parts) & set(source.columns):
        raise InputError(
            f"{source.where} needs the column {ids!r}, with the decisions' ids, and the actions that proved "
            f"right in {listed(parts)}."
        )
    encoder = Encoder(replace(schema, features=(), time=None, weight=None))
    others = [name for name in (schema.time, schema.group, schema.weight) if name in source.columns]
    row = 1
    for piece in source.pieces(progress.note):
        codes = encode_labels(encoder, piece, source=source.name, first_row=row).actions.T
        cells = {part.name: _typed(part, piece, own) for part, own in zip(schema.parts, codes, strict=True)}
        cells |= {str(name): piece[name].to_pylist() for name in others}
        for index, value in enumerate(values_of(piece[ids])):
            filled = {name: column[index] for name, column in cells.items() if as_word(column[index])}
            if not filled.keys().isdisjoint(parts):
                if not (word := as_word(value)):
                    raise InputError(
                        f"{source.name}, row {row + index} has an action but no {ids!r}. Fill it in."
                    )
                yield word, filled
        row += len(piece)


def _typed(part: Part, piece: pa.RecordBatch, codes: Ints) -> Sequence[object]:
    """A part's cells as the store has its values, so that a repeat is known in any spelling."""
    if part.name not in piece.column_names:
        return [None] * len(piece)
    if kind_of_part(part).holds_numbers:
        numbers = read_numbers(piece[part.name], notations_of(piece).get(part.name, PLAIN))[0].tolist()
        cells = [int(each) if part.value_type == "int" and each.is_integer() else each for each in numbers]
    else:
        values = typed_values(part)
        pairs = zip(codes.tolist(), piece[part.name].to_pylist(), strict=True)
        cells = [values[code] if code >= 0 else cell for code, cell in pairs]
    return [None if code == UNKNOWN_ACTION else cell for code, cell in zip(codes, cells, strict=True)]


def _find_news(
    store: Store, given: Iterable[tuple[str, Confirmed]], result: ConfirmResult, *, restore: bool
) -> list[Recorded]:
    """The decisions that are confirmed for the first time, or corrected. The others are counted."""
    sent = defaultdict[str, Confirmed](dict)
    for id, filled in given:
        sent[id] |= filled
    earlier = defaultdict[str, list[Recorded]](list)
    for table in find_rows(Journal(store, "confirmations"), sent):
        for record in records_of(table):
            earlier[record.id].append(record)
    decisions = _find_decisions(store, sent.keys(), earlier.keys())
    news = []
    for id, filled in sent.items():
        history = sorted(earlier.get(id, ()), key=lambda record: -record.time)
        forms = [msgspec.json.decode(record.confirmed or b"{}") for record in history]
        is_same = [_repeats(filled, form) for form in forms]
        decided = decisions.get(id)
        is_anew = decided is not None and (not history or _is_another(decided, history[0]))
        if any(is_same) and is_anew and not restore:
            result["refused"].append({"id": id, "reason": AMBIGUOUS})
        elif any(is_same) and not restore:
            result["repeated" if is_same[0] else "outdated"] += 1
        elif decided is not None and is_anew:
            news.append(decided._replace(confirmed=msgspec.json.encode(filled)))
        elif history:
            news.append(history[0]._replace(confirmed=msgspec.json.encode(forms[0] | filled)))
        else:
            result["unknown"] += 1
            if len(result["unknown_ids"]) < LISTED_IDS:
                result["unknown_ids"].append(id)
    # The monitor takes the last of them for the latest.
    return sorted(news, key=lambda record: record.time)


def _is_as_decided(record: Recorded) -> bool:
    decided = msgspec.json.decode(record.answer, type=RecordedAnswer).action
    confirmed = msgspec.json.decode(record.confirmed or b"{}")
    return _repeats({name: confirmed[name] for name in decided if name in confirmed}, decided)


def _is_another(decided: Recorded, confirmed: Recorded) -> bool:
    """Whether an id has been decided in another situation since it was confirmed."""
    decode = msgspec.json.decode
    return decided.time > confirmed.time and decode(decided.situation) != decode(confirmed.situation)


def _repeats(filled: Confirmed, earlier: Mapping[str, object]) -> bool:
    return all(as_word(value) == as_word(earlier.get(name)) for name, value in filled.items())


def _find_decisions(store: Store, ids: Collection[str], confirmed: Collection[str]) -> dict[str, Recorded]:
    journal = Journal(store, "decisions")
    found = find_latest(journal, ids)
    if absent := set(ids).difference(found, confirmed):
        # A service may have answered, and not yet have written its records.
        time.sleep(2 * FLUSH_SECONDS)
        found |= find_latest(journal, absent)
    return found


def _withdrawn(store: Store, column: str, ids: Sequence[str]) -> list[str]:
    hashes, firsts = np.unique(hash_words(pa.array(ids, pa.string())), return_index=True)
    with History(store, read_state(store)) as history:
        return [ids[first] for first in sorted(firsts[are_withdrawn(history, column, hashes)])]


def _count(result: ConfirmResult, added: AddResult) -> None:
    result["added"] += added["added"]
    result["replaced"] += added["replaced"]
    result["experiences"] = added["experiences"]
    if "held_back" in added:
        result.setdefault("held_back", []).extend(added["held_back"])
    if "waiting" in added:
        result["waiting"] = added["waiting"]
