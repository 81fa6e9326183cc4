"""What the core knows of a policy: its kind of attachment, and where its code is found."""

import importlib
from typing import TYPE_CHECKING, Protocol, cast

from dpipe_storage.state import State
from dpipe_storage.store import Store

if TYPE_CHECKING:
    from dpipe.query.serving.served import Served

POLICY = "policy"


class PolicyReader(Protocol):
    ServedPolicy: "type[Served]"

    def read_summary(self, store: Store, state: State, number: int) -> object: ...


def policy_reader() -> PolicyReader:
    """It is as light as the rest of a query."""
    return cast(PolicyReader, importlib.import_module("dpipe.extensions.values.served"))


def lacks_policy(version: int) -> str:
    return (
        f"Version {version} holds transitions but has no policy, so it repeats the actions that were taken, "
        "whatever they earned. Run `dpipe policy` to decide by value."
    )
