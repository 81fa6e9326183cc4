"""Where a job that is called from Python runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dpipe import jobs
from dpipe.keywords import build
from dpipe.progress import Logged
from dpipe.settings import ClusterOptions

if TYPE_CHECKING:
    from distributed import Client


def host_for(client: "Client | None", options: Mapping[str, Any]) -> jobs.Host:
    return jobs.Host(client or build(ClusterOptions, options), Logged())


def host_or_this_process(client: "Client | None", options: Mapping[str, Any]) -> jobs.Host:
    return jobs.Host(jobs.workers_if_named(client or build(ClusterOptions, options)), Logged())
