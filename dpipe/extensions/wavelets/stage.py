"""The stage of `dpipe wavelets`."""

from functools import partial

from dpipe.cluster.connection import Cluster
from dpipe.errors import InputError
from dpipe.extensions.results import WaveletsResult
from dpipe.extensions.subject import served_subject
from dpipe.extensions.wavelets.growing import build_stored_tree, dense_limit, sparse_limit
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.extensions.wavelets.stored import KIND, StoredTree, describe_tree
from dpipe.stages.staging import Stages


def attach_wavelets(stages: Stages, options: WaveletOptions, cluster: Cluster) -> WaveletsResult:
    """Attach wavelets to the served version, and return what `dpipe wavelets --json` prints."""
    subject = served_subject(stages.location, options.epsilon)
    run = subject.start(cluster, stages.progress)
    if min(options.cells or 0, subject.version.nodes.count) > (most := dense_limit(run.plan)):
        raise InputError(
            f"--cells is {options.cells:,}, and a worker has memory for {most:,}. Lower --cells, or raise "
            "--memory-limit."
        )
    inputs = (options.precision, options.cells, most, sparse_limit(run.plan))
    stored = subject.attach(
        stages, KIND, inputs, StoredTree, partial(build_stored_tree, run, subject.version, options)
    )
    return WaveletsResult(**describe_tree(subject.number, stored), timings=stages.timings)
