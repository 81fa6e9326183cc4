"""A partition that was written again: its new files take the place of those that have gone.

A Delta table's log is taken at its word. In a plain lake, files may also have been cleared away to make room
for others, so there the rows themselves must show that they are the same experiences.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.by_content import DOUBT
from dpipe.ingest.changes.by_id import match_by_id
from dpipe.ingest.changes.change import NO_EXPERIENCE, Arrival, Change
from dpipe.ingest.changes.fingerprints import Fingerprint, of_cells, of_ids, of_values
from dpipe.ingest.changes.history import SAMPLE_ROWS, History
from dpipe.ingest.changes.lakes import ChangedPartition
from dpipe.ingest.changes.overlap import collision_chances, pair_equal, pair_rows
from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.partitions import partition_of
from dpipe.messages import listed
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe_storage.experiences.contents import Batch, Edition
from dpipe_storage.experiences.editions import read_edition

# A partition was written again if its files have at least this share of the rows of those that have gone.
LEAST_CARRIED = 0.5


class PartitionRewrite:
    """Call `reconcile` for each of the new tables, and `finish` once the history has them all."""

    def __init__(
        self, history: History, partition: ChangedPartition, tables: Sequence[Batch], id_column: str | None
    ) -> None:
        self._history = history
        self._partition = partition
        self._tables = tables
        self._id_column = id_column
        self._is_logged = is_delta(partition.origin)
        self._is_ours = partition.is_same_lake
        self._is_paired = False
        # For each table's rows: the experience that each was, and whether it stands as it is.
        self._pairs: dict[str, tuple[Ints, Mask]] = {}

    def reconcile(self, arrival: Arrival, outcomes: Sequence[str]) -> Change | None:
        """Return None if the table is no rewrite. The columns `outcomes` are no part of a situation."""
        if not self._is_paired:
            self._is_paired = True
            self._pair(arrival, [name for name in arrival.used if name not in outcomes] or arrival.used)
        if (pairs := self._pairs.pop(arrival.table.folder, None)) is None:
            return None
        history = self._history
        numbers, is_same = pairs
        change = Change.all_new(len(numbers))
        is_known = numbers >= 0
        is_withdrawn = history.withdrawn.holds(numbers) & ~history.went_with_table(numbers)
        is_restored = history.is_set_aside(numbers) & ~history.pending.holds(numbers) & arrival.restore
        change.kept = ~is_same & ~is_withdrawn | is_restored
        change.experiences = numbers
        change.is_withdrawn = ~change.kept & history.withdrawn.holds(numbers)
        if self._id_column is None and len(history.erased) and not arrival.restore:
            is_erased = change.kept & history.repeats_erased(arrival.table, of_values(arrival.columns))
            change.kept &= ~is_erased
            change.is_withdrawn |= is_erased
        succeeds = change.kept & is_known
        change.replaced[succeeds] = history.forms.standing(numbers[succeeds], history.retired)
        if self._id_column is not None:
            ids = history.hash_table(arrival.table, of_ids(self._id_column))
            # As in any table, an id's last row counts.
            lasts = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
            is_settled = (ids != 0) & np.isin(ids, ids[lasts[is_known[lasts] & ~change.kept[lasts]]])
            change.kept[is_settled] = False
            arrival = replace(arrival, is_current=True, is_alone=True)
            match_by_id(history, arrival, self._id_column, ids * ~is_settled, change)
        return change

    def finish(self) -> tuple[Ints, list[Edition], list[str]]:
        """Return the experiences that the partition has lost, the files that are done with, and notes."""
        history = self._history
        partition = self._partition
        nothing = np.empty(0, np.int64)
        starts = np.array([each.start for each in self._live() if each.added], np.int64)
        if not (partition.is_whole and self._is_ours) or history.pending.holds(starts).any():
            return nothing, [], []
        standing, is_carried = self._trace(self._earlier())
        lost = np.unique(standing[~is_carried & (standing >= 0)])
        done = [
            replace(each, rows=0, start=history.numbered, added=0, folder=None) for each in partition.gone
        ]
        if self._is_logged or not len(lost) or is_carried.mean() >= LEAST_CARRIED:
            return lost, done, []
        if not self._tables:
            return nothing, [], []
        names = listed(
            list(dict.fromkeys(history.batch_at(n).name for n in lost[:: 1 + len(lost) // 100])), 3
        )
        note = (
            f"{partition.name} no longer has {counted(len(lost), 'stored row')} of {names}, but it does not "
            "look like the same rows written again, so they stay. To remove them, run "
            "`dpipe withdraw --table`."
        )
        return nothing, done, [note]

    def _pair(self, arrival: Arrival, situation: Sequence[str]) -> None:
        history = self._history
        earlier = self._earlier()
        if self._id_column is None:
            earlier = earlier[~self._trace(earlier)[1]]
        else:
            # `match_by_id` knows what becomes of a table that was set aside.
            earlier = earlier[~self._is_claimed(earlier) & ~history.awaits_mend(earlier)]
        if self._id_column is not None and not self._is_ours:
            return
        places = pair_equal(self._hashes(of_cells()), history.take(of_cells(), earlier))
        is_same = places >= 0
        if self._id_column is None:
            own = self._hashes(of_values(situation))
            theirs = history.take(of_values(situation), earlier)
            if not (self._is_logged or self._shows_rewrite(arrival, situation, own, theirs)):
                return
            rest = np.setdiff1d(np.arange(len(earlier)), places)
            places[~is_same] = np.append(rest, NO_EXPERIENCE)[pair_equal(own[~is_same], theirs[rest])]
        numbers = np.append(earlier, NO_EXPERIENCE)[places]
        # A table that was withdrawn or held comes back whole once it is corrected, but not unchanged.
        owners = np.where(history.awaits_mend(numbers) & (numbers >= 0), history.owners(numbers), -1)
        returns = (owners >= 0) & np.isin(owners, owners[~is_same])
        is_same &= ~returns
        edges = np.cumsum([table.rows for table in self._tables])[:-1]
        pairs = zip(np.split(numbers, edges), np.split(is_same, edges), strict=True)
        self._pairs = {table.folder: pair for table, pair in zip(self._tables, pairs, strict=True)}

    def _shows_rewrite(self, arrival: Arrival, situation: Sequence[str], own: Hashes, theirs: Hashes) -> bool:
        """Tell whether the tables share more situations than chance explains. Raise if that is unclear."""
        if arrival.repeats is not None or not len(theirs):
            is_said = arrival.repeats == "skip" and bool(np.isin(theirs, own).any())
            self._is_ours |= is_said
            return is_said
        history = self._history
        longer = max(history.batches[0], arrival.table, key=lambda batch: min(batch.rows, SAMPLE_ROWS))
        places = pair_rows(own, theirs, collision_chances(history.sample(longer, tuple(situation)))[0], DOUBT)
        is_proven = places is not None and bool((places >= 0).any())
        if is_proven and self._is_ours:
            return True
        may_be = (pair_equal(theirs, own) >= 0).mean() >= LEAST_CARRIED and self._is_ours
        if places is None or is_proven or may_be:
            raise InputError(
                f"{self._partition.name} no longer has the stored {self._partition.gone[0].name}, and its "
                "files have many of the same situations. If the partition was written again, use --repeats "
                "skip, which replaces the stored rows. If they are new experiences, use --repeats keep."
            )
        return False

    def _hashes(self, fingerprint: Fingerprint) -> Hashes:
        return np.concatenate([self._history.hash_table(table, fingerprint) for table in self._tables])

    def _earlier(self) -> Ints:
        """Return the experiences of the files that have gone, in the order of their rows."""
        numbers = np.concatenate([read_edition(self._history.store, each) for each in self._partition.gone])
        numbers = numbers[numbers >= 0]
        return numbers[np.sort(np.unique(numbers, return_index=True)[1])]

    def _live(self) -> list[Edition]:
        gone = set(self._partition.gone)
        return [each for each in self._history.current if self._partition.holds(each) and each not in gone]

    def _is_claimed(self, numbers: Ints) -> Mask:
        """Tell which experiences a file that the partition still has repeats."""
        is_claimed = np.zeros(len(numbers), bool)
        for edition in self._live():
            if edition.folder is not None:
                is_claimed |= np.isin(numbers, read_edition(self._history.store, edition))
        return is_claimed

    def _trace(self, earlier: Ints) -> tuple[Ints, Mask]:
        """Return each experience's standing form, and whether a lake has had it again since, in any form."""
        history = self._history
        roots = history.forms.first(earlier).astype(np.uint64)
        ids = history.take(of_ids(self._id_column), earlier) if self._id_column else np.zeros_like(roots)
        identities, own = np.unique(np.where(ids != 0, ids, roots), return_inverse=True)
        numbers, places = map(np.concatenate, zip(*self._forms(earlier, identities), strict=True))
        standing = np.full(len(identities), NO_EXPERIENCE)
        stands = ~history.retired.holds(numbers)
        np.maximum.at(standing, places[stands], numbers[stands])
        lakes = [each.start for each in history.editions if each.added and each.name and _is_of_lake(each)]
        is_of_lake = np.isin(history.starts, lakes)[history.owners(numbers)]
        latest = np.full(len(identities), NO_EXPERIENCE)
        np.maximum.at(latest, places[is_of_lake], numbers[is_of_lake])
        latest[places[self._is_claimed(numbers)]] = history.numbered
        return standing[own], latest[own] > earlier

    def _forms(self, earlier: Ints, identities: Hashes) -> Iterator[tuple[Ints, Ints]]:
        """Yield the experiences that have these identities, and their places among them."""
        history = self._history
        numbers = np.union1d(history.forms.pairs.ravel(), earlier)
        roots = history.forms.first(numbers).astype(np.uint64)
        is_wanted = np.isin(roots, identities)
        yield numbers[is_wanted], identities.searchsorted(roots[is_wanted])
        if self._id_column is not None:
            for found, places in history.find(of_ids(self._id_column), identities):
                # The first experience's number is also the hash of an empty id.
                yield found[identities[places] != 0], places[identities[places] != 0]


def _is_of_lake(edition: Edition) -> bool:
    """Earlier releases kept no origin."""
    return bool(edition.origin or partition_of(edition.name))
