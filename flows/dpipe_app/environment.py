"""The environment variables that Prefect must find when it is imported."""

import os
from collections.abc import MutableMapping

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = (LOOPBACK, "localhost")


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
