"""A block that is larger than a worker's memory: a map of a scratch file.

The system keeps the file's pages while it has room, but those that the process has touched count as its own,
and Dask would end the worker for them. So a thread gives them back whenever the process is too large.
"""

import mmap
import tempfile
import threading

import numpy as np
import psutil

from dpipe.lanes import WIDTH
from dpipe.spectral.kernels import CACHE_LINE, Block

CHECK_SECONDS = 0.002
# A larger write may make the system keep, and map, the file in larger pieces.
WRITTEN_BYTES = 1 << 16


class MappedBlock:
    def __init__(self, rows: int, folder: str | None, most_resident: int) -> None:
        size = rows * CACHE_LINE
        with tempfile.TemporaryFile(dir=folder) as file:
            # On a full disk this is an error. A write to a hole in the map would kill the process.
            file.writelines(bytes(WRITTEN_BYTES) for _ in range(0, size, WRITTEN_BYTES))
            file.flush()
            self._map = mmap.mmap(file.fileno(), size)
        self.values: Block = np.frombuffer(self._map, np.float32).reshape(rows, WIDTH)
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_below, args=[most_resident], daemon=True)
        self._thread.start()

    def close(self) -> None:
        """The file goes with the last view of the values."""
        self._is_closed.set()
        self._thread.join()
        self._map.madvise(mmap.MADV_DONTNEED)

    def _keep_below(self, most_resident: int) -> None:
        process = psutil.Process()
        while not self._is_closed.wait(CHECK_SECONDS):
            if process.memory_info().rss > most_resident:
                self._map.madvise(mmap.MADV_DONTNEED)
