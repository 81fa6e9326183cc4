"""Products that are made from a version after its fit. Each is a stage's output that the log names."""

from collections.abc import Callable

from dpipe_storage.backends.files import PrunedError
from dpipe_storage.events import Attach
from dpipe_storage.log import append
from dpipe_storage.outputs import Output, find_or_build
from dpipe_storage.state import State
from dpipe_storage.store import Record, Store


def attach(
    store: Store,
    version: int,
    kind: str,
    inputs: object,
    record: type[Record],
    build: Callable[[str], Record],
) -> Record:
    """`build(folder)`, unless these inputs have been built. It replaces any earlier one of its kind."""
    output = find_or_build(store, kind, inputs, build)

    def propose(state: State) -> Attach | None:
        listing = state.versions[version - 1]
        if listing.pruned:
            raise PrunedError(f"Version {version} of {store.root} has been pruned meanwhile. Run this again.")
        state.require_kept([output.folder])
        return (
            None if listing.attachments.get(kind) == output.folder else Attach(version, kind, output.folder)
        )

    append(store, propose)
    return output.decoded(store, record)


def attached(store: Store, state: State, version: int, kind: str, record: type[Record]) -> Record | None:
    if (folder := state.attachment(version, kind)) is None:
        return None
    return store.read(f"{folder}.json", Output).decoded(store, record)
