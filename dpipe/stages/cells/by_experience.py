"""An array with a value for each experience, from tasks that each know the values of a scattered few."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.space.points import Ints
from dpipe.stages.shuffle import Sent, Slice, deliver
from dpipe_storage.arrays import create_array, write_array, write_chunk
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store, fresh_name


@dataclass(frozen=True)
class ByExperience:
    store: Store
    key: str
    scratch: str
    experiences: int  # with the retired
    block_rows: int

    def send(self, experiences: Ints, values: Ints) -> Sent:
        """On a worker: leave these values for the tasks that write their blocks."""
        folder = fresh_name(f"{self.scratch}/sent")
        pairs = np.column_stack([experiences, values]).astype(np.int32)[experiences.argsort()]
        write_array(self.store, f"{folder}/pairs", pairs, ["experience", "pair"])
        edges = np.arange(0, self.experiences + self.block_rows, self.block_rows)
        return Sent(folder, pairs[:, 0].searchsorted(edges))

    def write(
        self,
        run: Run,
        step: str,
        sent: Sequence[Sent],
        shifts: Sequence[int] = (),
        earlier: Callable[[int, int], Ints] | None = None,
    ) -> None:
        """Each sender's values are raised by its shift.

        An experience that was not sent has the value that `earlier` gives for its range, or else −1.
        """
        shape = [self.experiences]
        create_array(self.store, self.key, shape, np.int32, ["experience"], chunk_rows=self.block_rows)
        by_sender = {each.folder: shift for each, shift in zip(sent, shifts, strict=False)}
        slices = deliver(sent) if sent else [[] for _ in range(0, self.experiences, self.block_rows)]
        run.each(step, partial(self._write_block, by_sender, earlier), enumerate(slices))

    def _write_block(
        self,
        shifts: Mapping[str, int],
        earlier: Callable[[int, int], Ints] | None,
        job: tuple[int, list[Slice]],
    ) -> None:
        index, slices = job
        first = index * self.block_rows
        block = np.full(min(self.block_rows, self.experiences - first), -1, np.int32)
        if earlier is not None:
            known = earlier(first, first + len(block))
            block[: len(known)] = known
        for sender, start, stop in slices:
            experiences, values = map_chunk(self.store, f"{sender}/pairs")[start:stop].T
            block[experiences - first] = values + shifts.get(sender, 0)
        write_chunk(self.store, self.key, index, block)
