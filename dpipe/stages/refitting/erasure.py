"""The one step of an erasure that needs a cluster: a full fit that never sees the withdrawn rows.

The store decides throughout. The other steps are in `dpipe.living.erasure`.
"""

from dpipe.cluster.connection import Cluster
from dpipe.living.erasure.declared_words import erase_declared_words
from dpipe.living.erasure.rows import find_withdrawn
from dpipe.messages import listed
from dpipe.progress import Progress
from dpipe.stages.refit import refit
from dpipe.stages.staging import Runner
from dpipe_storage.log import read_state
from dpipe_storage.store import FINISH_ERASURE, Store, StoreError

# A fit may be rejected, which holds back the tables that are to blame, or overtaken by another.
MOST_FITS = 3


def serve_without_withdrawn(store: Store, cluster: Cluster, progress: Progress, runner: Runner) -> None:
    progress.note(
        f"The erasure deletes every earlier version of {store.root}, so its past decisions can no longer be "
        "replayed."
    )
    state = read_state(store)
    if columns := erase_declared_words(store, state, find_withdrawn(store, state, state.contents)[0]):
        progress.note(
            f"Words that only erased rows had are taken out of the declared order or costs of "
            f"{listed(columns)}. To use one again, declare it with `dpipe fit --schema`."
        )
    for _ in range(MOST_FITS):
        if not state.holds_erased(state.served):
            return
        if refit(store.root, True, cluster, progress, runner).outcome == "rejected":
            progress.note("The tables that came since the last fit make it worse, so they are held back.")
        state = read_state(store)
    if state.holds_erased(state.served):
        raise StoreError(f"No fit without the withdrawn rows came to be served. {FINISH_ERASURE}")
