"""The options that a store keeps from one fit to the next."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

from dpipe.errors import InputError
from dpipe.settings import Settings
from dpipe.version.record import read_version
from dpipe_storage.backends.files import DamagedError, PrunedError
from dpipe_storage.events import Configure
from dpipe_storage.log import append, read_state
from dpipe_storage.records import convert_record, fields_of
from dpipe_storage.state import State
from dpipe_storage.store import Store


def settings_for(
    location: str, given: Mapping[str, Any], note: Callable[[str], None] | None = None
) -> Settings:
    """The settings of a fit: those that are given, and the store's own for the rest."""
    names = [field.name for field in fields(Settings)]
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"A fit has no setting {unknown[0]!r}. Its settings are {', '.join(names)}.")
    store = Store.at(location)
    kept = Settings() if store.is_vacant() else kept_settings(store, read_state(Store.open(location)))
    if given.get("method") == "paper":
        kept = replace(kept, wavelets=False)
    if given.get("wavelets") and given.get("method", kept.method) == "paper" == kept.method:
        raise InputError(
            "--wavelets adds a round that --method paper does not try. Give --method auto with it."
        )
    defaults = asdict(Settings())
    unusual = [
        f"{name}={value}"
        for name, value in asdict(kept).items()
        if name not in given and value != defaults[name]
    ]
    if unusual and note is not None:
        note(f"This fit keeps the store's options: {', '.join(unusual)}.")
    return replace(kept, **given)


def kept_settings(store: Store, state: State) -> Settings:
    """The served version's settings or, if it is absent or damaged, those that a fit was last given."""
    if state.served is not None:
        with suppress(DamagedError):
            return read_version(store, state)[1].settings
    if not state.settings:
        # Format 1 has them only in the versions' records.
        for number in range(len(state.versions), 0, -1):
            with suppress(DamagedError, PrunedError):
                return read_version(store, state, number)[1].settings
    return _logged_settings(state)


def keep_settings(store: Store, settings: Settings) -> None:
    """Log the settings before a fit begins, so that they outlast its failure."""

    def propose(state: State) -> Configure | None:
        is_known = _logged_settings(state) == settings
        return None if is_known else Configure(fields_of(settings))

    append(store, propose)


def _logged_settings(state: State) -> Settings:
    return convert_record("The store's record of its options", state.settings, Settings)
