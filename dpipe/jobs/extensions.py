"""The jobs that run an extension on the served version."""

from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.agents.stage import check_split, split_base
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.groups.stage import find_groups
from dpipe.extensions.results import GroupsResult, PolicyResult, SplitResult, WaveletsResult
from dpipe.extensions.subject import served_subject
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.values.stage import check_policy, find_policy
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.extensions.wavelets.stage import attach_wavelets
from dpipe.jobs.host import Host


def wavelets(host: Host, store: str, options: WaveletOptions) -> WaveletsResult:
    served_subject(store, options.epsilon)
    with host.cluster(store) as cluster:
        return attach_wavelets(host.stages(store), options, cluster)


def groups(host: Host, store: str, options: GroupOptions) -> GroupsResult:
    served_subject(store, options.epsilon)
    with host.cluster(store) as cluster:
        return find_groups(host.stages(store), options, cluster)


def split(host: Host, store: str, output: str, options: SplitOptions) -> SplitResult:
    check_split(store, output, options)
    with host.cluster(store) as cluster:
        return split_base(host.stages(store), options, cluster, output)


def policy(host: Host, store: str, options: PolicyOptions) -> PolicyResult:
    check_policy(store, options)
    with host.cluster(store) as cluster:
        return find_policy(host.stages(store), options, cluster)
