"""Stage outputs, keyed by the content of their inputs, so that a rerun resumes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import msgspec

from storage.store import Record, Store, fresh_name


@dataclass(frozen=True)
class Output:
    folder: str
    size: int  # of all its files
    result: msgspec.Raw


def output_of(
    store: Store, stage: str, inputs: object, kind: type[Record], build: Callable[[str], Record]
) -> Record:
    """A stage's result, built in a fresh folder unless these inputs have one that has lost no file."""
    name = f"stages/{stage}-{hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()[:16]}"
    for generation in count(1):
        key = f"{name}.{generation}.json"
        if not store.has(key):
            _build(store, key, fresh_name(name), build)
        output = store.read(key, Output)
        if store.size(output.folder) == output.size:
            break
    return msgspec.json.decode(output.result, type=kind)


def _build(store: Store, key: str, folder: str, build: Callable[[str], object]) -> None:
    try:
        store.path(folder).mkdir(parents=True)
        result = msgspec.Raw(msgspec.json.encode(build(folder)))
        store.make_durable(folder)
    except BaseException:
        store.remove(folder)
        raise
    if not store.write(key, Output(folder, store.size(folder), result)):
        store.remove(folder)
