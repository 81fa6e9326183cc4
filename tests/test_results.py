import msgspec

from dpipe import jobs, results
from dpipe.cluster.connection import IN_PROCESS
from dpipe.living.withdrawing import withdraw
from dpipe.progress import Progress
from dpipe.settings import Columns
from tests.living import QUICK, halves


def test_each_result_has_exactly_the_keys_and_types_that_are_declared(tmp_path):
    host, store = jobs.Host(IN_PROCESS, Progress()), str(tmp_path / "store")
    columns = Columns(action=("action",), id="key")
    returned = {
        results.IngestResult: jobs.ingest(host, store, halves(120), columns, None),
        results.InfoResult: jobs.fit(host, store, [], Columns(), QUICK),
        results.EvaluateResult: jobs.evaluate(host, store, halves(30, 1)),
        results.AddResult: jobs.add(host, store, halves(10, 2), None, None),
        results.WithdrawResult: withdraw(store, ["0-1"], (), Progress()),
        results.RefitResult: jobs.refit(host, store, False, jobs.Routine(keep=2)),
    }
    for kind, result in returned.items():
        # Converting refuses a missing key or a wrong type, and drops a key that is not declared.
        assert msgspec.convert(result, kind) == result
