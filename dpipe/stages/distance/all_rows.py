"""Boosting on all the labelled rows, where they are more than the sample. Each task reads them itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpipe.learn import export
from dpipe.learn.boosting import Boosted, Boosting, boost
from dpipe.learn.learners import LEARNERS
from dpipe.learn.sample import LEARNING_SALT, THIRDS, Sample
from dpipe.learn.task import PartTask, relative_weights, tree_columns
from dpipe.selection.split import REPORT_FOLD
from dpipe.space.guide import Guide
from dpipe.space.points import Floats, Ints, Mask
from dpipe.stages.sampling import draw_shard
from dpipe.version.situations import Situations

# How many rows of a held-out third tell when to stop.
CHECKED_ROWS = 20_000
TILE_CELLS = 1 << 20


@dataclass(frozen=True)
class AllRows:
    """The labelled rows, or a random `count` of them."""

    plain: Situations
    count: int
    width: int  # of the guide's inputs

    def columns(self, part_task: PartTask) -> Ints:
        """The inputs that are boosted on. A word that has a code needs no inputs for its commonest values."""
        inputs = part_task.inputs
        first = self.width - len(inputs.coded) - len(inputs.words)
        repeated = [first + index for index, (column, _) in enumerate(inputs.words) if column in inputs.coded]
        return np.setdiff1d(tree_columns(inputs, self.width), repeated)

    def boosting(self, part_task: PartTask, size: int, share: float, parts: int) -> Boosting:
        """For a `share` of the rows, when so many `parts` are boosted."""
        width = len(self.columns(part_task))
        return Boosting.on_all_rows(size, int(share * self.count), width, trees_a_round(part_task), parts)

    def without_third(self, part_task: PartTask, boosting: Boosting, third: int) -> Boosted:
        """The third's rows tell when to stop."""
        folds = np.arange(self.plain.nodes.folds)
        is_checked = (folds != REPORT_FOLD) & (folds % THIRDS == third)
        return self._boost(part_task, boosting, (folds != REPORT_FOLD) & ~is_checked, is_checked)

    def on_whole(self, part_task: PartTask, boosting: Boosting, *, served: bool) -> Boosted:
        is_known = (np.arange(self.plain.nodes.folds) != REPORT_FOLD) | served
        return self._boost(part_task, boosting, is_known, np.zeros_like(is_known))

    def guide(self, part_task: PartTask, boosted: Boosted) -> Guide:
        return export.widened(boosted.guide(), self.columns(part_task), self.width)

    def at_most(self, count: int) -> "AllRows":
        return replace(self, count=min(count, self.count))

    def _boost(self, part_task: PartTask, boosting: Boosting, is_known: Mask, is_checked: Mask) -> Boosted:
        labelled = np.array(self.plain.nodes.labelled)
        share = self.count / labelled.sum()
        shares = share * is_known + min(share, CHECKED_ROWS / max(1, labelled @ is_checked)) * is_checked
        # The rows go in the order of their draws, the checked ones last, however they are stored.
        keys = np.concatenate([rows.draws + is_checked[rows.folds] for rows in self._read(part_task, shares)])
        places = keys.argsort().argsort()
        columns = self.columns(part_task)
        inputs: Floats = np.empty((len(keys), len(columns)), np.float32)
        codes = np.empty(len(keys), np.int32)
        weights = np.empty(len(keys), np.float32)
        start = 0
        for rows in self._read(part_task, shares):
            own = places[start : start + len(rows)]
            inputs[own] = part_task.inputs(rows.points)[:, columns]
            codes[own] = rows.actions[:, part_task.part]
            weights[own] = rows.weights
            start += len(rows)
        truth = LEARNERS[part_task.kind].truth(part_task, codes)
        return boost(part_task, boosting, inputs, truth, relative_weights(weights), int((keys >= 1).sum()))

    def _read(self, part_task: PartTask, shares: Floats) -> Iterator[Sample]:
        """Each fold's share of the rows that know the part, a tile at a time."""
        step = max(1, TILE_CELLS // self.width)
        for shard in range(len(self.plain.nodes.shards)):
            rows = draw_shard(self.plain, shares, part_task.seed + LEARNING_SALT, True, 0, shard)
            known = np.flatnonzero(rows.actions[:, part_task.part] >= 0)
            yield from (rows[known[start : start + step]] for start in range(0, len(known), step))


def trees_a_round(part_task: PartTask) -> int:
    return len(part_task.codes) if len(part_task.codes) > 2 else 1
