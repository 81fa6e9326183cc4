"""Opening a version as the class that serves it: without an action, by vote, or by value."""

from dpipe.errors import InputError
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.policy import POLICY, policy_reader
from dpipe.query.serving.served import Served
from dpipe.version.record import read_version, why_no_action
from dpipe_storage.log import read_state
from dpipe_storage.records import too_new
from dpipe_storage.state import State
from dpipe_storage.store import Store


def open_version(
    store: Store,
    number: int | None,
    *,
    keep: bool = True,
    state: State | None = None,
    earlier: OpenVersion | None = None,
) -> OpenVersion:
    """The served version has an overlay, and one asked for by number is as it was fitted.

    Late experiences that an `earlier` one has read are not read again.
    """
    state = state or read_state(store)
    found, version = read_version(store, state, number)
    for needed in state.versions[found - 1].published.attachments.keys() - {POLICY}:
        raise too_new(f"Version {found} of {store.root}", f"a {needed!r}, which this dpipe does not know")
    contents = state.contents if number is None else state.fitted(found)
    kind: type[OpenVersion] = Served if version.evaluation else OpenVersion
    if state.attachment(found, POLICY):
        kind = policy_reader().ServedPolicy
    return kind(store, state, found, version, contents, keep=keep, earlier=earlier)


def deciding(opened: OpenVersion) -> Served:
    if not isinstance(opened, Served):
        raise InputError(why_no_action(opened.version.schema.awaited))
    return opened


def open_served(store: Store, number: int | None, *, keep: bool = True, state: State | None = None) -> Served:
    """As `open_version`, for a use that needs actions."""
    return deciding(open_version(store, number, keep=keep, state=state))
