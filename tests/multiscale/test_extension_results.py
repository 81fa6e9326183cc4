import json

import msgspec

from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.extensions import results
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.progress import Progress
from dpipe.settings import Columns
from tests.living import QUICK, halves


def test_each_result_is_json_with_exactly_the_declared_keys_and_types(tmp_path):
    host = jobs.Host(IN_PROCESS, Progress())
    store = str(tmp_path / "store")
    jobs.fit(host, store, halves(120), Columns(action=("action",), id="key"), QUICK)
    returned = {
        results.WaveletsResult: jobs.wavelets(host, store, WaveletOptions()),
        results.GroupsResult: jobs.groups(host, store, GroupOptions(depth=2)),
        results.SplitResult: jobs.split(host, store, str(tmp_path / "team"), SplitOptions(agents=2)),
    }
    for kind, result in returned.items():
        assert msgspec.json.decode(json.dumps(result), type=kind) == result
