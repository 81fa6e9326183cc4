"""The multiscale stages, run in this process."""

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.agents.stage import split_base
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.groups.stage import find_groups
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.values.stage import find_policy
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.extensions.wavelets.stage import attach_wavelets
from dpipe.progress import Progress
from dpipe.stages.staging import Stages, run_directly


def _stages(store, runner=run_directly):
    return Stages(str(store), runner, Progress())


def wavelets_here(store, **options):
    attach_wavelets(_stages(store), WaveletOptions(**options), IN_PROCESS)
    return dpipe.open_wavelets(store)


def groups_here(store, cluster=IN_PROCESS, **options):
    find_groups(_stages(store), GroupOptions(**options), cluster)
    return dpipe.open_groups(store)


def split_here(store, output, agents=3, overlap=0.6, runner=run_directly):
    options = SplitOptions(agents=agents, overlap=overlap)
    return split_base(_stages(store, runner), options, IN_PROCESS, str(output))


def policy_here(store, discount=0.9, **options):
    return find_policy(_stages(store), PolicyOptions(discount=discount, **options), IN_PROCESS)
