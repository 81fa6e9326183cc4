"""Scoring a separate table against a served version, a piece on each worker."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import stream
from dpipe.errors import InputError
from dpipe.ingest.encode import Encoded, Labels, encode_labels, encode_table, identities, require_parts
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.source import Source
from dpipe.progress import Progress
from dpipe.query.bookmark import Bookmark, VersionOrState, open_served_at, served_at
from dpipe.query.decider import Decider
from dpipe.query.info import as_json
from dpipe.query.scoring import decide_steps
from dpipe.query.serving.served import Served
from dpipe.results import EvaluateResult, ScoresResult
from dpipe.rounds.round import Round
from dpipe.selection.intervals import ENOUGH_UNITS
from dpipe.selection.split import STRETCHES, assign_folds, fold_edges, units
from dpipe.selection.sums import Sums
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import hash_points
from dpipe.space.points import Floats, Ints, Mask
from dpipe.version.node_index import NodeIndex
from dpipe_storage.store import Store

TASK_ROWS = 8192

# Encoded rows, and the number of the first among all.
Piece = tuple[Encoded, Labels, int]


def check_table(location: str, sources: Sequence[Source], version: VersionOrState = None) -> None:
    """Find what mistakes the first rows show, before anything is started."""
    served, _ = _open_for_scoring(Store.open(location), version)
    schema = served.encoder.schema
    next(_pieces(Encoder(schema.without_encoders()), sources), None)


def score_table(
    location: str,
    sources: Sequence[Source],
    cluster: Cluster,
    progress: Progress,
    version: VersionOrState = None,
) -> EvaluateResult:
    """`overlap` counts rows whose id or group the store holds or, with no id, their situation and action."""
    store = Store.open(location)
    name = sources[0].name if len(sources) == 1 else f"{len(sources):,} tables"
    total = None
    overlap = 0
    rows = 0
    served, bookmark = _open_for_scoring(store, version)
    encoder = served.encoder
    steps = list(served.version.evaluated.choice.served_steps)
    stretches = _stretches(Encoder(encoder.schema.without_encoders()), sources)
    if stretches is not None and len(stretches) + 1 < ENOUGH_UNITS:
        progress.note(f"{name} has few distinct times, so the intervals hold for those times only.")
        stretches = None
    task = partial(_score, store, bookmark, stretches)
    for sums, held, count in stream(cluster.client(), task, _pieces(encoder, sources, progress.note)):
        total = sums if total is None else total + sums
        overlap = overlap + held
        rows = rows + count
        progress.advance(f"scoring {name}", rows, None)
    progress.advance(f"scoring {name}", rows, rows)
    scores = total and total.scores(served.rule.objective, steps)
    if scores is None:
        raise InputError(
            f"{name} has no row with a known action, so nothing can be scored. Use `dpipe decide`."
        )
    if overlap:
        progress.note(
            f"Overlap: the store already holds {overlap:,} of the {rows:,} rows of {name} (the same id, "
            "group, or situation and action). Unless repeats will be as common in use, the score is too high."
        )
    return {"version": served.number, **cast(ScoresResult, as_json(scores)), "overlap": overlap}


def _open_for_scoring(store: Store, version: VersionOrState) -> tuple[Served, Bookmark]:
    served, bookmark = open_served_at(store, version, keep=False)
    if served.by_value:
        raise InputError(
            f"Version {served.number} decides by value, and the actions in a table do not say which was "
            "best. Judge a policy by the rewards that it earns when you run it."
        )
    return served, bookmark


def _pieces(encoder: Encoder, sources: Sequence[Source], note: Note | None = None) -> Iterator[Piece]:
    done = 0
    for source in sources:
        row = 1
        for table in source.for_schema(encoder.schema).pieces(note):
            require_parts(encoder.schema, table.column_names, source.name)
            for start in range(0, len(table), TASK_ROWS):
                piece = table.slice(start, TASK_ROWS)
                encoded = encode_table(encoder, piece, source=source.name, first_row=row)
                yield encoded, encode_labels(encoder, piece, source=source.name, first_row=row), done + 1
                row = row + len(piece)
                done = done + len(piece)


def _stretches(encoder: Encoder, sources: Sequence[Source]) -> Floats | None:
    """The times at which the tables' stretches begin, if they have times. That takes a pass of its own."""
    if not all(encoder.schema.time in source.for_schema(encoder.schema).columns for source in sources):
        return None
    times = [np.empty(0)]
    weights = [np.empty(0)]
    for _, labels, _ in _pieces(encoder, sources):
        assert labels.times is not None
        times.append(np.quantile(labels.times, np.linspace(0, 1, 5 * STRETCHES), method="lower"))
        weights.append(np.full(len(times[-1]), len(labels.times)))
    return fold_edges(np.concatenate(times), np.concatenate(weights), STRETCHES)


def score_rows(
    decider: Decider, steps: Mapping[str, Round], encoded: Encoded, labels: Labels, unit: Ints
) -> tuple[Sums, int]:
    """And how many of the situations are unfamiliar."""
    decided = decide_steps(
        decider.new_query(encoded.points, encoded.unused), steps, decider.rule, decider.run
    )
    return decided.sums(decider.rule, labels.actions, labels.weights, unit), decided.unfamiliar


def _score(store: Store, bookmark: Bookmark, stretches: Floats | None, piece: Piece) -> tuple[Sums, int, int]:
    (encoded, labels, row) = piece
    served = served_at(store, bookmark)
    unit: Ints = units(row + np.arange(len(encoded.points)), labels.ids, labels.groups)
    if stretches is not None and labels.times is not None:
        unit = assign_folds(labels.times, stretches)
    sums, _ = score_rows(served, served.version.evaluated.choice.served_steps, encoded, labels, unit)
    return (
        sums,
        int(held_rows(served.node_index, identities(hash_points(encoded.points), labels)).sum()),
        len(unit),
    )


def held_rows(node_index: NodeIndex, hashes: Ints) -> Mask:
    """Which of these `identities` the version holds."""
    situations = node_index.situations["euclidean"]
    late = node_index.overlay and node_index.overlay.late
    shards = map(situations.rows("identities").chunk, range(len(situations.nodes.shards)))
    held = np.zeros(hashes.shape, bool)
    for kinds in chain(shards, [np.sort(late.identities.T)] if late else []):
        for kind, stored in enumerate(kinds):
            held[:, kind] |= stored.take(stored.searchsorted(hashes[:, kind]), mode="clip") == hashes[:, kind]
    same_row, same_id, same_group = (held & (hashes != 0)).T
    return np.asarray(same_id | same_group | (same_row & (hashes[:, 1] == 0)))
