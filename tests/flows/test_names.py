"""The packages' names: a user's own modules hide none of them, and the old entry points lead to the flows."""

import inspect
import subprocess
import sys

import pytest

from tests.living import fit_here, halves

pytestmark = pytest.mark.slow

SCRIPT = """
import flows, storage
import dpipe
from dpipe_app.flows import refit

if __name__ == "__main__":
    base = dpipe.fit("store", method="paper", workers=1)
    print(flows.MINE, storage.MINE, refit.name, base.decide({"x0": 0.9, "x1": 0.5}).action["action"])
"""
ENTRY_POINTS = """
from prefect.flows import load_flow_from_entrypoint as load

print(load("flows.dpipe_flows.refit").name, load("flows.dpipe_multiscale_flows.groups").name)
"""


def printed(folder, script):
    (folder / "script.py").write_text(script)
    return subprocess.check_output([sys.executable, "script.py"], cwd=folder, text=True).split()


def test_a_users_own_storage_and_flows_break_nothing(tmp_path):
    fit_here(tmp_path / "store", halves(60), ("action",), id="key")
    for name in ("flows", "storage"):
        (tmp_path / f"{name}.py").write_text("MINE = 'mine'")
    assert printed(tmp_path, SCRIPT) == ["mine", "mine", "dpipe-refit", "go"]


def test_a_deployment_of_the_last_release_finds_its_flow(tmp_path):
    assert printed(tmp_path, ENTRY_POINTS) == ["dpipe-refit", "dpipe-groups"]


@pytest.mark.parametrize("name", ["fit", "evaluate", "wavelets", "groups", "split", "policy"])
def test_a_flow_takes_the_parameters_of_the_job_that_a_command_launches(name):
    from dpipe import jobs
    from dpipe_app import flows

    of_job, of_flow = (
        set(inspect.signature(each).parameters) for each in (getattr(jobs, name), getattr(flows, name).fn)
    )
    assert of_job - {"host"} == of_flow - {"cluster"}
