"""Which decisions change from one version to another, and which version is right more often."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpipe.cluster.run import Plan, Run
from dpipe.errors import InputError
from dpipe.ingest.encode import encode_labels, encode_table, identities, require_features
from dpipe.ingest.schema.naming import free_name
from dpipe.ingest.sources.source import Source
from dpipe.progress import Progress
from dpipe.query.bookmark import VersionOrState, open_served_at
from dpipe.query.serving.question import DecideOptions
from dpipe.query.tables.frames import read_encoded
from dpipe.results import CompareResult
from dpipe.selection.split import REPORT_FOLD, units
from dpipe.space.hashing import hash_points
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.values import spell
from dpipe.space.vocabulary import UNKNOWN_ACTION
from dpipe.stages.comparing.held_out import as_encoded_by, decide_hidden, reported_rows
from dpipe.stages.comparing.tally import PartDecisions, PartTally
from dpipe.stages.scoring import held_rows
from dpipe_storage.store import Store

STORED_ROWS = 5000


@dataclass(frozen=True)
class _Decided:
    """Some rows, with each version's decisions and the right values in its codes."""

    keys: dict[str, pa.Array]  # the columns that lead back to each row
    decided: Sequence[Ints]
    truth: Sequence[Ints]
    weights: Floats
    units: Ints
    is_held: Mask  # whether either version holds the row, and so knows its action


class VersionComparison:
    """Run through `changed_rows`, and then read `result`."""

    def __init__(
        self, location: str, first: VersionOrState, second: VersionOrState, progress: Progress
    ) -> None:
        self._store = Store.open(location)
        self._progress = progress
        self._versions = [open_served_at(self._store, each, keep=False)[0] for each in (first, second)]
        earlier = {(part.name, part.kind) for part in self._versions[0].parts}
        shared = [part for part in self._versions[1].parts if (part.name, part.kind) in earlier]
        if not shared:
            raise InputError("These versions decide different actions, so they cannot be compared.")
        self._tallies = {part.name: PartTally(part) for part in shared}
        self._rows = 0
        self._changed = 0
        self._overlap = 0

    def changed_rows(self, sources: Sequence[Source]) -> Iterator[pa.RecordBatch]:
        """Without `sources`, the rows are stored experiences that are hidden from both versions."""
        for piece in self._of_tables(sources) if sources else [self._of_store()]:
            columns = dict(piece.keys)
            is_changed = np.zeros(len(piece.units), bool)
            for name, tally in self._tallies.items():
                first, second = (self._answers(piece, side, name) for side in (0, 1))
                is_changed |= tally.add(first, second, piece.weights * ~piece.is_held, piece.units)
                for suffix, answers in (("before", first), ("after", second)):
                    columns[free_name(f"{name}_{suffix}", columns)] = pa.array(answers.spelled, pa.string())
            self._rows += len(is_changed)
            self._changed += int(is_changed.sum())
            self._overlap += int(piece.is_held.sum())
            yield pa.record_batch(columns).filter(pa.array(is_changed))

    def result(self) -> CompareResult:
        return {
            "versions": [served.number for served in self._versions],
            "states": [served.state_name for served in self._versions],
            "rows": self._rows,
            "changed": self._changed,
            "overlap": self._overlap,
            "parts": {name: tally.as_json() for name, tally in self._tallies.items()},
        }

    def _answers(self, piece: _Decided, side: int, name: str) -> PartDecisions:
        parts = self._versions[side].parts
        index = [part.name for part in parts].index(name)
        return PartDecisions(parts[index], piece.decided[side][:, index], piece.truth[side][:, index])

    def _of_tables(self, sources: Sequence[Source]) -> Iterator[_Decided]:
        second = self._versions[1]
        # The actions in a table do not say which was best for a policy.
        is_scored = not any(served.by_value for served in self._versions)
        done = 0
        for table, _ in read_encoded(second.encoder, sources, self._progress.note):
            numbers = done + 1 + np.arange(len(table))
            decided = []
            truth = []
            is_held = np.zeros(len(table), bool)
            for served in self._versions:
                require_features(served.encoder.schema, table.column_names, "")
                encoded = encode_table(served.encoder, table, first_row=done + 1)
                labels = encode_labels(served.encoder, table, first_row=done + 1)
                decided.append(served.decide_rows(encoded.points, encoded.unused, DecideOptions()).codes)
                truth.append(labels.actions if is_scored else np.full_like(labels.actions, UNKNOWN_ACTION))
                is_held |= held_rows(served.node_index, identities(hash_points(encoded.points), labels))
            keys = self._keys({"row": pa.array(numbers)}, table)
            yield _Decided(
                keys, decided, truth, labels.weights, units(numbers, labels.ids, labels.groups), is_held
            )
            done += len(table)
            self._progress.advance("comparing", done, None)

    def _of_store(self) -> _Decided:
        older, newer = sorted(self._versions, key=lambda served: served.number)
        for served in self._versions:
            if served.by_value or served.contents != served.fitted or served.version.evaluated.scores is None:
                raise InputError(
                    f"No stored rows can judge {served.state_name}, because it has a policy, rows that were "
                    "not fitted, or too few rows. Give a table of situations to compare on."
                )
        run = Run(None, self._store, newer.version.settings.seed, Plan(1, 0, 0), self._progress)
        share = STORED_ROWS / max(1, newer.version.nodes.labelled[REPORT_FOLD])
        asked = reported_rows(run, newer.version, share)
        is_new = asked.experiences >= older.fitted.numbered
        asked = asked[
            is_new | np.isin(asked.experiences, reported_rows(run, older.version, share).experiences)
        ]
        if not len(asked):
            raise InputError("These versions held out no row in common. Give a table to compare on.")
        own = [as_encoded_by(self._store, served.version, newer.contents, asked) for served in self._versions]
        decided = [
            decide_hidden(run, served.version, rows)[0]
            for served, rows in zip(self._versions, own, strict=True)
        ]
        sources, numbers = newer.experiences.source(asked.experiences)
        cells = [
            {name: spell(cell) for name, cell in row.items()}
            for row in newer.experiences.take(asked.experiences)
        ]
        keys = self._keys(
            {"source": pa.array(sources), "row": pa.array(numbers)}, pa.RecordBatch.from_pylist(cells)
        )
        truth = [rows.actions for rows in own]
        return _Decided(keys, decided, truth, asked.weights, asked.units, np.zeros(len(asked), bool))

    def _keys(self, places: dict[str, pa.Array], table: pa.RecordBatch) -> dict[str, pa.Array]:
        """Each row's place, and its id and right action where the table has them."""
        keys = dict(places)
        for name in (self._versions[1].version.schema.id, *self._tallies):
            if name in table.column_names:
                keys[free_name(str(name), keys)] = table.column(name).cast(pa.string())
        return keys
