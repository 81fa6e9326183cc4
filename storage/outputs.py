"""Stage outputs, keyed by the content of their inputs, so that a rerun resumes."""

import hashlib
from collections.abc import Callable

import msgspec

from storage.store import Record, Store, fresh_name


def output_of(
    store: Store, stage: str, inputs: object, kind: type[Record], build: Callable[[str], Record]
) -> Record:
    """The record of a stage's output, built in a fresh folder unless these inputs have one already."""
    digest = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()[:16]
    key = f"stages/{stage}-{digest}.json"
    if not store.has(key):
        folder = fresh_name(f"stages/{stage}-{digest}")
        try:
            store.path(folder).mkdir(parents=True)
            record = build(folder)
            store.make_durable(folder)
        except BaseException:
            store.remove(folder)
            raise
        if not store.write(key, record):
            store.remove(folder)
    return store.read(key, kind)
