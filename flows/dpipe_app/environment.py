"""Preparing a process for its imports: the variables that Prefect must find, and the garbage collector."""

import gc
import os
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = (LOOPBACK, "localhost")
YOUNG_OBJECTS = 100_000


def prepare(environment: MutableMapping[str, str] = os.environ) -> None:
    # The first two switch off Prefect's reports to its maker.
    environment.setdefault("DO_NOT_TRACK", "1")
    environment.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    environment.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    # Prefect's clients would send even the requests for a server on this machine to a proxy.
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY", "")
    if exempt != "*" and any(name.lower().endswith("_proxy") for name in environment):
        hosts = dict.fromkeys([*filter(None, exempt.split(",")), *LOOPBACK_NAMES])
        environment.update(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(hosts)))


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For a program's main function. Imports make many objects and no garbage, which are costly to search."""
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        yield
    finally:
        # The interpreter would search them all once more as it ends.
        gc.freeze()
