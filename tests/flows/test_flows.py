"""The commands on their temporary Prefect server."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.flows.guard import assert_closed_to_other_pages
from tests.flows.history import flow_states, report_links, tasks
from tests.servers import LOOPBACK, free_port
from tests.stalling import stop_midway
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


def test_fit_is_a_flow_with_a_task_for_each_stage_all_on_loopback(unconfigured, tmp_path):
    # Nothing answers at this proxy, and no request may go there.
    environment = unconfigured | {
        "http_proxy": f"http://{LOOPBACK}:{free_port()}",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    for name in ("flows", "storage"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user has a module of this name')")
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
    assert tasks(environment, "store") == [(stage, "COMPLETED") for stage in stages]
    (report,) = (tmp_path / "store" / "reports").iterdir()
    assert f"({report.as_uri()})" in report_links(environment)[-1]
    assert "Version 1 (served)" in report.read_text()


def test_a_mistake_leaves_no_server_and_no_database(unconfigured, tmp_path):
    command = [Path(sys.executable).with_name("dpipe"), "fit", "store", "absent.csv", "--action", "action"]
    environment = unconfigured | {"PREFECT_HOME": str(tmp_path / "prefect")}
    # A server that went on would hold these pipes open, and make its database.
    ended = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 2 and "absent.csv" in ended.stderr
    assert not list(tmp_path.glob("prefect/*.db"))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_stops_a_flow_in_order(unconfigured, tmp_path, number, status):
    mixed(100).to_csv(tmp_path / "past.csv", index=False)
    store = tmp_path / "store"
    command = ["fit", str(store), "past.csv", "--action", "action", "--method", "paper", "--workers", "1"]

    def send(pid):
        (server,) = [each for each in psutil.Process(pid).children() if "dpipe_app.server" in each.cmdline()]
        (port,) = {socket.laddr.port for socket in server.net_connections() if socket.status == "LISTEN"}
        assert_closed_to_other_pages(port)
        os.killpg(pid, number)  # as a terminal or a service manager does

    ended, errors = stop_midway(tmp_path, f"sys.argv[1:] = {command}; main()", send, unconfigured)
    assert ended == status and "rerun" in errors and "Traceback" not in errors
    assert flow_states(unconfigured, store) == ["CRASHED"]
