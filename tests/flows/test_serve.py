"""`dpipe serve`, on the Prefect server that it starts."""

import os
import signal
from contextlib import suppress

import httpx
import pytest

from dpipe.query.info import describe
from tests.flows.guard import assert_closed_to_other_pages
from tests.flows.history import OFTEN, ended, listed
from tests.living import fit_here, numbered
from tests.servers import LOOPBACK, free_port, program, running, survivors, wait_for

pytestmark = pytest.mark.slow


def test_serve_turns_a_dropped_file_into_a_served_version(tmp_path, unconfigured, scheduler):
    store = fit_here(tmp_path / "store", numbered(600), id="key")
    port = free_port()
    api = f"http://{LOOPBACK}:{port}/api"
    (inbox := tmp_path / "inbox").mkdir()
    # This schedule must not be left in the database that other tests share.
    environment = unconfigured | {"PREFECT_HOME": str(tmp_path / "prefect")}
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
        assert list(wait_for(lambda: ended(api), serving)) == ["SetAside"]
        assert (describe(store)["version"], describe(store)["fitted_experiences"]) == (2, 640)
        assert "lacks 'x0'" in (inbox / "rejected" / "bad.csv.reason.txt").read_text()
        stages = {run["name"].partition("-")[0] for run in listed(api, "task_runs")}
        assert stages >= {"inbox", "drift", "cells", "neighbors", "spectrum", "evaluate", "publish", "gate"}
        shown = {(each["type"], each["key"]) for each in listed(api, "artifacts")}
        assert shown >= {("progress", None), ("table", "dpipe-scores"), ("table", "dpipe-gate")}

        assert len(listed(api, "automations")) == 1
        assert_closed_to_other_pages(port)
        page = httpx.get(
            f"http://{LOOPBACK}:{port}",
            headers={"Accept": "text/html"},
            trust_env=False,
            follow_redirects=True,
        )
        assert page.is_success and "<title>Prefect" in page.text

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
