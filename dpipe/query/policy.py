"""What the core knows of a policy: its kind of attachment, and where its code is found."""

import importlib
from types import ModuleType

POLICY = "policy"


def policy_reader() -> ModuleType:
    """It has `ServedPolicy` and `read_summary`, and is as light as the rest of a query."""
    return importlib.import_module("dpipe.extensions.values.served")


def policy_stage() -> ModuleType:
    """It has `renew_policy`."""
    return importlib.import_module("dpipe.extensions.values.stage")


def lacks_policy(version: int) -> str:
    return (
        f"Version {version} holds transitions but has no policy, so it repeats the actions that were taken, "
        "whatever they earned. Run `dpipe policy` to decide by value."
    )
