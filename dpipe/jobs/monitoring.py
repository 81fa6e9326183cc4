"""The job that compares the recorded decisions with what the fit promised."""

from dpipe.jobs.host import Host
from dpipe.living.monitoring.monitor import monitor as monitor_store
from dpipe.results import MonitorResult


def monitor(host: Host, store: str) -> MonitorResult:
    return host.stages(store).run("monitor", lambda: monitor_store(store))
