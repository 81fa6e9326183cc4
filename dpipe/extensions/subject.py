"""Opening the served version that an extension works on, and attaching the extension's result to it."""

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
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Record, Store

# Raise this when the same inputs would give a different attachment from the last release.
REVISION = 1


@dataclass(frozen=True)
class Subject:
    """The served version, and the map whose graph an extension uses."""

    store: Store
    state: State
    number: int
    version: Version
    spectrum: Eigenpairs

    def start(self, cluster: Cluster, progress: Progress) -> Run:
        if self.state.fitted(self.number) != self.state.contents:
            progress.note(
                f"Experiences have been added or withdrawn since version {self.number} was fitted, and this "
                "result ignores those changes. To include them, run `dpipe refit` first."
            )
        plan = Plan(*cluster.size, LARGEST_SHARD)
        run = Run(cluster.client(), self.store, self.version.settings.seed, plan, progress)
        require_shared(run.client, self.store)
        return run

    def attach(
        self, stages: Stages, kind: str, inputs: object, record: type[Record], build: Callable[[str], Record]
    ) -> Record:
        """Build and attach a record in a stage of its own, unless it was built from these inputs before."""
        key = (REVISION, self.spectrum.folder, inputs)
        return stages.run(kind, lambda: attach(self.store, self.number, kind, key, record, build))


def served_subject(location: str, epsilon: float | None) -> Subject:
    store = Store.open(location)
    state = read_state(store)
    number, version = read_version(store, state)
    return Subject(store, state, number, version, spectrum_at(version.maps, epsilon))
