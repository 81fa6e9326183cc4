"""The version that a later product is made from, and attached to."""

from collections.abc import Callable
from dataclasses import dataclass

from dpipe.cluster.connection import Cluster
from dpipe.cluster.plan import LARGEST_SHARD
from dpipe.cluster.run import Plan, Run, require_shared
from dpipe.progress import Progress
from dpipe.stages.staging import Stages
from dpipe.version.coordinates import spectrum_at
from dpipe.version.record import Version, read_version
from dpipe_storage.attachments import attach
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.log import State, read_state
from dpipe_storage.store import Record, Store

# Raise this when the same inputs would give another attachment than in the last release.
REVISION = 1


@dataclass(frozen=True)
class Subject:
    store: Store
    state: State
    number: int
    version: Version
    spectrum: Eigenpairs  # of the map whose graph is used

    def start(self, cluster: Cluster, progress: Progress) -> Run:
        if self.state.fitted(self.number) != self.state.contents:
            progress.note(
                f"Experiences have come or gone since version {self.number} was fitted, and this is of those "
                "that it was fitted on. Run `dpipe refit` first to take the changes in."
            )
        plan = Plan(*cluster.size, LARGEST_SHARD)
        run = Run(cluster.client(), self.store, self.version.settings, plan, progress)
        require_shared(run.client, self.store)
        return run

    def attach(
        self, stages: Stages, kind: str, inputs: object, record: type[Record], build: Callable[[str], Record]
    ) -> Record:
        """As a stage of its own, which is skipped if these inputs have been built."""
        key = (REVISION, self.spectrum.folder, inputs)
        return stages.run(kind, lambda: attach(self.store, self.number, kind, key, record, build))


def served_subject(location: str, epsilon: float | None) -> Subject:
    store = Store.open(location)
    state = read_state(store)
    number, version = read_version(store, state)
    return Subject(store, state, number, version, spectrum_at(version.maps, epsilon))
