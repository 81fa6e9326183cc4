"""Schedules, on real Prefect servers."""

import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest
import yaml

import dpipe
from dpipe.query.info import describe
from tests.living import copy_of, fit_here, numbered
from tests.servers import LOOPBACK, free_port, program, running, survivors, wait_for, without

pytestmark = pytest.mark.slow

DEPLOYMENTS = Path(__file__).resolve().parents[2] / "deploy" / "prefect.yaml"
# The sixth field is of seconds.
OFTEN = "* * * * * */20"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("serve") / "store", numbered(600), id="key")


@pytest.fixture
def environment(tmp_path):
    return without("PREFECT_", "DO_NOT") | {"PREFECT_HOME": str(tmp_path / "prefect")}


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def listed(port, kind):
    with suppress(httpx.TransportError):
        return httpx.post(
            f"http://{LOOPBACK}:{port}/api/{kind}/filter", json={}, trust_env=False, timeout=60
        ).json()
    return []


def ended(port):
    """The state of each run that has ended by itself, by its name."""
    runs = listed(port, "flow_runs")
    return {
        run["state_name"]: run["state"]
        for run in runs
        if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")
    }


def test_serve_turns_a_dropped_file_into_a_served_version(fitted, tmp_path, inbox, environment, scheduler):
    store, port = copy_of(fitted, tmp_path), free_port()
    command = [
        program("dpipe"),
        "serve",
        store,
        "--inbox",
        inbox,
        "--cron",
        OFTEN,
        "--port",
        port,
        "--settle",
        0,
    ]
    # A test run in the background inherits an ignored SIGINT, and would hand that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"cwd": tmp_path, "env": environment, "start_new_session": True}
    with (
        (tmp_path / "log").open("w") as log,
        running(*command, "--scheduler", scheduler, stderr=log, **options) as serving,
    ):
        numbered(40, 1).to_csv(inbox / "good.csv", index=False)
        numbered(40, 2).drop(columns="x0").to_csv(inbox / "bad.csv", index=False)
        assert list(wait_for(lambda: ended(port), serving)) == ["SetAside"]
        assert (describe(store)["version"], describe(store)["fitted_experiences"]) == (2, 640)
        assert "lacks 'x0'" in (inbox / "rejected" / "bad.csv.reason.txt").read_text()
        stages = {run["name"].partition("-")[0] for run in listed(port, "task_runs")}
        assert stages >= {"inbox", "drift", "cells", "neighbors", "spectrum", "evaluate", "publish", "gate"}
        shown = {(each["type"], each["key"]) for each in listed(port, "artifacts")}
        assert shown >= {("progress", None), ("table", "dpipe-scores"), ("table", "dpipe-gate")}

        family = serving.children(recursive=True)
        ends = {end.ip for each in [serving, *family] for end in sockets_of(each)}
        os.killpg(serving.pid, signal.SIGINT)  # as a terminal does
        serving.wait(120)
        assert ends == {LOOPBACK} and not survivors(family)
    assert "Traceback" not in (tmp_path / "log").read_text()


def sockets_of(process):
    with suppress(Exception):
        return [end for socket in process.net_connections() for end in (socket.laddr, socket.raddr) if end]
    return []


def test_a_worker_runs_the_deployments_and_a_rejected_refit_is_a_failed_run(
    fitted, tmp_path, inbox, environment
):
    store, port = copy_of(fitted, tmp_path), free_port()
    environment |= {
        "PREFECT_API_URL": f"http://{LOOPBACK}:{port}/api",
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DPIPE_STORE": str(store),
        "DPIPE_INBOX": str(inbox),
    }
    project = yaml.safe_load(DEPLOYMENTS.read_text())
    (refit,) = [each for each in project["deployments"] if each.get("schedules")]
    refit["schedules"], refit["parameters"]["settle"] = [{"cron": OFTEN}], 0
    refit["parameters"]["cluster"] = {"workers": 1}
    (tmp_path / "prefect.yaml").write_text(yaml.safe_dump(project))
    wild = numbered(1, 2).assign(x0=1e6, action=None, gear=None)
    pd.concat([numbered(150, 1), wild]).to_csv(inbox / "new.csv", index=False)
    prefect, options = [program("prefect"), "--no-prompt"], {"cwd": tmp_path, "env": environment}
    with ExitStack() as stack:
        server = stack.enter_context(
            running(*prefect, "server", "start", "--host", LOOPBACK, "--port", port, port=port, **options)
        )
        worker = stack.enter_context(
            running(*prefect, "worker", "start", "--pool", "dpipe", "--type", "process", **options)
        )
        wait_for(lambda: listed(port, "work_pools"), server, worker)
        subprocess.run([*prefect, "deploy", "--all"], check=True, capture_output=True, **options)
        assert {each["name"] for each in listed(port, "deployments")} == {
            each["name"] for each in project["deployments"]
        }
        ((name, state),) = wait_for(lambda: ended(port), server, worker).items()
    assert (name, state["type"]) == ("Rejected", "FAILED") and "Version 2: rejected" in state["message"]
    assert dpipe.open(store).version == 1
