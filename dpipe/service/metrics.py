"""What the service tells Prometheus. With several workers, each writes to a file in one folder."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from dpipe.query.decision import Decision

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
NOVELTIES = (0.5, 0.75, 0.9, 0.95, 0.99)


class Metrics:
    def __init__(self) -> None:
        # Not the default one, which belongs to the application that this may be mounted in.
        self._registry = CollectorRegistry()
        own = self._registry
        seconds = Histogram(
            "dpipe_request_seconds", "Time to answer.", ["path", "status"], buckets=SECONDS, registry=own
        )
        decisions = Counter("dpipe_decisions", "Decisions, by the round reached.", ["round"], registry=own)
        self.seconds = cache(seconds.labels)
        self._decisions = cache(decisions.labels)
        self._abstentions = Counter(
            "dpipe_abstentions", "Decisions that left a part undecided.", registry=own
        )
        self._unfamiliar = Counter("dpipe_unfamiliar", "Situations unlike any experience.", registry=own)
        self._novelty = Histogram("dpipe_novelty", "The decisions' novelty.", buckets=NOVELTIES, registry=own)
        self.lost = Counter("dpipe_lost_records", "Decisions that could not be recorded.", registry=own)
        self._version = Gauge(
            "dpipe_version", "The version that decides.", multiprocess_mode="mostrecent", registry=own
        )
        self._stale = Gauge(
            "dpipe_stale_seconds",
            "Time since the store was read.",
            multiprocess_mode="mostrecent",
            registry=own,
        )

    def count(self, decision: Decision) -> None:
        self._decisions(decision.round).inc()
        if decision.abstained:
            self._abstentions.inc()
        if decision.unfamiliar:
            self._unfamiliar.inc()
        if decision.novelty is not None:
            self._novelty.observe(decision.novelty)

    def render(self, version: int, stale_seconds: float) -> bytes:
        """The counts are of all workers, and the gauges of the one that answers."""
        self._version.set(version)
        self._stale.set(stale_seconds)
        registry = self._registry
        if FOLDER_VARIABLE in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(registry)
