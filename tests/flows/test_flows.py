import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.flows.history import report_links, runs
from tests.tables import mixed

pytestmark = pytest.mark.slow


def sockets_until_exit(process):
    seen = set()
    while process.poll() is None:
        try:
            for member in [process, *process.children(recursive=True)]:
                seen |= {
                    end.ip
                    for socket in member.net_connections()
                    for end in (socket.laddr, socket.raddr)
                    if end
                }
            process.wait(0.2)
        except (psutil.NoSuchProcess, psutil.AccessDenied, psutil.TimeoutExpired):
            continue
    return seen


def test_fit_is_a_flow_with_a_task_for_each_stage_all_on_loopback(environment, tmp_path):
    mixed(200).to_csv(tmp_path / "past.csv", index=False)
    command = [
        Path(sys.executable).with_name("dpipe"),
        "fit",
        "store",
        "past.csv",
        "--action",
        "action..gear",
    ]
    with (tmp_path / "out").open("w") as out:
        options = ["--epsilons", "0.5", "--levels", "1", "--workers", "2", "--json"]
        process = psutil.Popen([*command, *options], cwd=tmp_path, env=environment, stdout=out)
        assert sockets_until_exit(process) == {"127.0.0.1"}
    assert json.loads((tmp_path / "out").read_text())["experiences"] == 200
    stages = ["ingest", "cells", "distance", "neighbors", "spectrum", "evaluate", "publish"]
    assert [(name.partition("-")[0], state) for name, state in runs(environment, "task_run")] == [
        (s, "COMPLETED") for s in stages
    ]
    (report,) = (tmp_path / "store" / "reports").iterdir()
    assert f"({report.as_uri()})" in report_links(environment)[-1]
    assert "Version 1 (served)" in report.read_text()


def test_flows_take_a_deployments_plain_parameters(environment, tmp_path, scheduler):
    mixed(200).to_csv(tmp_path / "past.csv", index=False)
    mixed(30, seed=1).to_csv(tmp_path / "new.csv", index=False)
    script = f"""
from pathlib import Path

from dpipe_app.flows import evaluate, fit, ingest, refit
from prefect.settings import get_current_settings

assert not get_current_settings().server.analytics_enabled
cluster = {{"scheduler": {scheduler!r}}}
assert ingest("store", ["past.csv"], {{"action": ["action", "gear"]}}) == {{"experiences": 200}}
# A file in its folder's place keeps the report from being written, which must not fail the fit.
Path("store/reports").touch()
assert fit("store", settings={{"epsilons": [0.5], "levels": [1]}}, cluster=cluster)["epsilons"] == [0.5]
print(evaluate("store", "new.csv", cluster)["rows"])
Path("store/reports").unlink()
assert refit("store", full=True, cluster=cluster)["version"] == 2
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).split() == [
        b"30"
    ]
    (report,) = (tmp_path / "store" / "reports").iterdir()
    assert [link for link in report_links(environment) if tmp_path.as_uri() in link] == [
        f"[Report of version 2]({report.as_uri()})"
    ]


def test_ctrl_c_stops_a_flow_in_order(environment, tmp_path):
    mixed(5000).to_csv(tmp_path / "past.csv", index=False)
    command = [Path(sys.executable).with_name("dpipe"), "fit", "store", "past.csv", "--action", "action"]
    # A test run in the background inherits an ignored SIGINT, and would hand that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with psutil.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if line.startswith("cells: done"))
        children = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        _, rest = process.communicate(timeout=120)
    assert "rerun" in rest and "Traceback" not in rest
    assert not [child for child in psutil.wait_procs(children, timeout=5)[1] if child.status() != "zombie"]
    assert runs(environment, "flow_run")[-1][1] == "CRASHED"
