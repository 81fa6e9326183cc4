"""Cached hashes of a batch's rows. A lost or damaged file is computed again."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.chunks import checksum_of, is_sound
from dpipe_storage.descriptions import CHECKSUM_BYTES
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.store import Store


def indexed(
    store: Store, batch: Batch, subject: str, find: Callable[[], NDArray[np.uint64]]
) -> NDArray[np.uint64]:
    key = f"indexes/{batch.folder.rpartition('/')[2]}-{hashlib.sha256(subject.encode()).hexdigest()[:16]}"
    with suppress(FileNotFoundError), store.files.open(key) as file:
        if len(data := file.read()) == 8 * batch.rows + CHECKSUM_BYTES and is_sound([data]):
            return np.frombuffer(data, "<u8", batch.rows)
        store.files.forget(key)
        store.remove(key)
    hashes = find()
    data = hashes.astype("<u8").tobytes()
    store.files.create(key, data + checksum_of(data))
    return hashes
