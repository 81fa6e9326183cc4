"""An array with a value for each experience, from tasks that each know the values of a scattered few."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.space.points import Ints
from dpipe.stages.shuffle import Received, Sent, Shuffle
from dpipe_storage.arrays import create_array, write_chunk
from dpipe_storage.store import Store


@dataclass(frozen=True)
class ByExperience:
    store: Store
    key: str
    scratch: str
    experiences: int  # with the retired
    block_rows: int

    def send(self, experiences: Ints, values: Ints, sender: int = 0) -> Sent:
        """On a worker: leave these values for the tasks that write their blocks."""
        rows = np.column_stack([experiences, values, np.full(len(values), sender)]).astype(np.int32)
        return self._shuffle.send(experiences // self.block_rows, rows=rows)

    def write(
        self,
        run: Run,
        step: str,
        sent: Sequence[Sent],
        shifts: Sequence[int] = (0,),
        earlier: Callable[[int, int], Ints] | None = None,
    ) -> None:
        """Each sender's values are raised by its shift.

        An experience that was not sent has the value that `earlier` gives for its range, or else −1.
        """
        shape = [self.experiences]
        create_array(self.store, self.key, shape, np.int32, ["experience"], chunk_rows=self.block_rows)
        task = partial(self._write_block, np.array(shifts, np.int32), earlier)
        run.each(step, task, enumerate(self._shuffle.deliver(run, sent)))

    @property
    def _shuffle(self) -> Shuffle:
        return Shuffle(self.store, f"{self.scratch}/by-experience", -(-self.experiences // self.block_rows))

    def _write_block(
        self, shifts: Ints, earlier: Callable[[int, int], Ints] | None, job: tuple[int, Received]
    ) -> None:
        index, received = job
        first = index * self.block_rows
        block = np.full(min(self.block_rows, self.experiences - first), -1, np.int32)
        if earlier is not None:
            known = earlier(first, first + len(block))
            block[: len(known)] = known
        if received:
            experiences, values, senders = received.gather("rows").T
            block[experiences - first] = values + shifts[senders]
        write_chunk(self.store, self.key, index, block)
