"""Stage outputs, keyed by the content of their inputs, so that a rerun resumes."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from dpipe_storage.backends.files import DamagedError, Stat
from dpipe_storage.chunks import Damage, damage_among
from dpipe_storage.log import read_state
from dpipe_storage.names import is_of_array, owner_of
from dpipe_storage.records import decode_record, encode_record
from dpipe_storage.store import Record, Store, fresh_name

# It is part of every key. An output of format 1 is not used again, since it has fewer checksums.
KEY_FORMAT = 2


@dataclass(frozen=True)
class Output:
    folder: str
    size: int  # of all its arrays' files
    result: msgspec.Raw

    def decoded(self, store: Store, kind: type[Record]) -> Record:
        return decode_record(f"{store.root}/{self.folder}.json", self.result, kind)


def output_of(
    store: Store, stage: str, inputs: object, kind: type[Record], build: Callable[[str], Record]
) -> Record:
    return find_or_build(store, stage, inputs, build).decoded(store, kind)


def find_or_build(store: Store, stage: str, inputs: object, build: Callable[[str], object]) -> Output:
    """A stage's output, built in a fresh folder unless these inputs have a sound one."""
    name = name_of(stage, inputs)
    deleted = read_state(store).deleted
    outputs = (output for _, output in records_of(store, name) if output.folder not in deleted)
    output = next((each for each in outputs if not any(damage_of(store, each))), None)
    return output or _build(store, name, build)


def name_of(stage: str, inputs: object) -> str:
    """How the keys of a stage's outputs for these inputs begin."""
    return f"stages/{stage}-{hashlib.sha256(encode_record((KEY_FORMAT, inputs))[0]).hexdigest()[:16]}"


def records_of(store: Store, name: str) -> Iterator[tuple[str, Output]]:
    """The finished stages whose keys begin so. A damaged record is as good as none."""
    for key in (f"stages/{found}" for found in store.files.names("stages", name.removeprefix("stages/"))):
        if key.endswith(".json") and owner_of(key):
            with suppress(DamagedError):
                yield key, store.read(key, Output)


def damage_of(store: Store, output: Output) -> Iterator[Damage]:
    files = store.files.walk(output.folder)
    found = list(damage_among(store, files))
    yield from found
    # Format 1 also counted what a killed worker had half written.
    if not found and output.size not in (_size_of_arrays(files), sum(each.size for each in files.values())):
        yield Damage(output.folder, "has lost or changed some of its files")


def _size_of_arrays(files: dict[str, Stat]) -> int:
    return sum(file.size for key, file in files.items() if is_of_array(key))


def _build(store: Store, name: str, build: Callable[[str], object]) -> Output:
    folder = fresh_name(name)
    try:
        result = build(folder)
        store.files.make_durable(folder)
    except BaseException:
        store.remove(folder)
        raise
    size = _size_of_arrays(store.files.walk(folder))
    # The result is not encoded yet, so that the record gets its format.
    store.write(f"{folder}.json", {"folder": folder, "size": size, "result": result})
    return Output(folder, size, msgspec.Raw(encode_record(result)[0]))
