"""Finding groups in this process."""

import dpipe
from dpipe.stages.cluster import IN_PROCESS
from dpipe.stages.multiscale.groups import find_groups
from dpipe.stages.multiscale.groups_request import Request
from dpipe.stages.pipeline import Stages, run_directly
from dpipe.stages.run import Progress


def groups_here(store, cluster=IN_PROCESS, **options):
    number, _ = find_groups(Stages(str(store), run_directly, Progress()), Request(**options), cluster)
    return dpipe.Groups(store, number)
