"""Flows and deployments on a server that the user has started."""

import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import yaml

import dpipe
from tests.flows.guard import assert_closed_to_other_pages
from tests.flows.history import OFTEN, ended, flow_states, listed, report_links, tasks
from tests.living import QUICK, fit_here, halves
from tests.multiscale.rooms import PLACES, exact_values, fit_rooms, values_in, walks
from tests.production.clients import record
from tests.servers import program, running, wait_for
from tests.tables import mixed

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]


def test_the_server_is_closed_to_other_pages(on_server):
    assert_closed_to_other_pages(urlsplit(on_server["PREFECT_API_URL"]).port)


def test_flows_take_a_deployments_plain_parameters(on_server, tmp_path, scheduler):
    mixed(200).to_csv(tmp_path / "past.csv", index=False)
    mixed(30, seed=1).to_csv(tmp_path / "new.csv", index=False)
    for name in ("flows", "storage"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user has a module of this name')")
    script = f"""
from pathlib import Path

from dpipe_flows import evaluate, fit, ingest, refit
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
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=on_server).split() == [
        b"30"
    ]
    (report,) = (tmp_path / "store" / "reports").iterdir()
    assert [link for link in report_links(on_server) if tmp_path.as_uri() in link] == [
        f"[Report of version 2]({report.as_uri()})"
    ]


def test_confirm_and_monitor_end_in_states_to_alert_on(on_server, tmp_path):
    store = fit_here(tmp_path / "store", halves(1000), "action", id="key")
    live = halves(200, seed=1)
    record(store, live.to_dict("records"))
    live.loc[::3, "action"] = "go"
    live.loc[0, "key"] = "never decided"
    live.to_csv(tmp_path / "right.csv", index=False)
    script = """
from dpipe_app.flows import confirm, monitor

print(monitor("store", return_state=True).name)
print(confirm("store", ["right.csv"], return_state=True).name)
print(monitor("store", return_state=True).name)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=on_server, text=True)
    assert printed.split() == ["Completed", "Unconfirmed", "Alert"]


def test_wavelets_groups_split_and_policy_are_flows(on_server, scheduler, tmp_path):
    store = fit_here(tmp_path / "store", mixed(200))
    (tmp_path / "rooms").mkdir()
    rooms = fit_rooms(tmp_path / "rooms", walks())
    script = f"""
from dpipe_app.flows import groups, policy, split, wavelets

cluster = {{"scheduler": {scheduler!r}}}
wavelets({str(store)!r}, {{"cells": 30}}, cluster)
groups({str(store)!r}, {{"depth": 1}}, cluster)
split({str(store)!r}, "team", {{"agents": 2}}, cluster)
policy({rooms!r}, {{"discount": 0.9, "size": 51}}, cluster)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=on_server, check=True)
    stages = [
        "wavelets",
        "groups",
        "regions",
        "shares",
        "agent 1",
        "agent 2",
        "transitions",
        "basis",
        "policy",
    ]
    # The server records tasks in the background.
    wait_for(lambda: ("policy", "COMPLETED") in tasks(on_server, rooms))
    assert tasks(on_server, store, rooms) == [(stage, "COMPLETED") for stage in stages]
    assert dpipe.open_wavelets(store).info["vertices"] == 30
    assert list(dpipe.open_groups(store).tree) == [1, 2, 3]
    (report,) = (store / "reports").iterdir()
    assert report.as_uri() in report_links(on_server)[-1] and "Group 3" in report.read_text()
    assert set(dpipe.open_team(tmp_path / "team").decide_many(mixed(40, seed=1))["agent"]) == {1, 2}
    assert np.allclose(values_in(dpipe.open(rooms).decide_many(PLACES)), exact_values(), atol=1e-3)


# Every request about an artifact fails, but for the one that makes the progress bar. Updates never return.
FAILING_ARTIFACTS = """
import json, threading
import httpx
from dpipe_app.flows import fit

send, failed = httpx.HTTPTransport.handle_request, []

def failing(transport, request):
    if "/artifacts" not in request.url.path or b'"progress"' in request.read():
        return send(transport, request)
    failed.append(json.loads(request.read()).get("key", "update"))
    if request.method == "PATCH":
        threading.Event().wait()
    return httpx.Response(503)

httpx.HTTPTransport.handle_request = failing
info = fit({store!r}, {files}, {{"action": ["action"]}}, {settings}, {{"scheduler": {scheduler!r}}})
print(info["version"], *failed)
"""


def test_a_fit_neither_waits_for_its_artifacts_nor_fails_with_them(on_server, tmp_path, scheduler):
    mixed(100).to_csv(tmp_path / "past.csv", index=False)
    store = str(tmp_path / "store")
    script = FAILING_ARTIFACTS.format(store=store, files=["past.csv"], settings=QUICK, scheduler=scheduler)
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=on_server, text=True, timeout=400
    )
    assert printed.split() == ["1", "update", "dpipe-scores", "dpipe-report"]
    assert flow_states(on_server, store) == ["COMPLETED"]


def test_a_flow_gets_more_files_than_the_server_would_record(on_server, tmp_path):
    script = """
from dpipe import jobs
from dpipe_app import flows

jobs.ingest = lambda host, store, files, *_: len(files)
print(flows.ingest("store", [f"{number:060}.csv" for number in range(11_000)]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=on_server) == b"11000\n"


# Prefect's own heartbeats are too far apart for a test, so this sends them itself.
SILENT_RUNS = """
import time
from datetime import timedelta

from dpipe_app import hosting
from prefect import get_client
from prefect.events import emit_event
from prefect.states import Completed, Running

hosting.CRASH_AUTOMATION = "quick"
hosting.detect_crashes(timedelta(seconds=15))

with get_client(sync_client=True) as client:
    def start(name):
        return name, client.create_flow_run(hosting.flow(name)(lambda: None), state=Running())

    def beat(name, run):
        flow = {"id": f"prefect.flow.{run.flow_id}", "role": "flow", "name": name}
        related = [{f"prefect.resource.{key}": value for key, value in flow.items()}]
        resource = {"prefect.resource.id": f"prefect.flow-run.{run.id}"}
        emit_event("prefect.flow-run.heartbeat", resource, related=related)

    def state(name, run):
        return client.read_flow_run(run.id).state_name

    done, foreign, alive, dead = runs = [start(name) for name in ("dpipe-a", "other", "dpipe-b", "dpipe-c")]
    time.sleep(5)
    for run in runs[:3]:
        beat(*run)
    time.sleep(2)
    client.set_flow_run_state(done[1].id, Completed(name="Unchanged"))
    time.sleep(5)
    beat(*dead)
    while state(*dead) == "Running":
        beat(*alive)
        time.sleep(2)
    print(*(state(*run) for run in runs))
    client.delete_automation(client.find_automation("quick").id)
"""


def test_only_a_run_of_ours_that_falls_silent_is_marked_as_crashed(on_server, tmp_path):
    (tmp_path / "silent.py").write_text(SILENT_RUNS)
    printed = subprocess.check_output(
        [sys.executable, "silent.py"], cwd=tmp_path, env=on_server, text=True, timeout=200
    )
    assert printed.split() == ["Unchanged", "Running", "Running", "Crashed"]


def test_a_worker_runs_the_deployments_and_a_rejected_refit_is_a_failed_run(on_server, tmp_path):
    store = fit_here(tmp_path / "store", halves(400), ("action",), id="key")
    (inbox := tmp_path / "inbox").mkdir()
    api = on_server["PREFECT_API_URL"]
    environment = on_server | {"DO_NOT_TRACK": "1", "DPIPE_STORE": str(store), "DPIPE_INBOX": str(inbox)}
    project = yaml.safe_load((ROOT / "deploy" / "prefect.yaml").read_text())
    (refit,) = [each for each in project["deployments"] if each.get("schedules")]
    refit["schedules"] = [{"cron": OFTEN}]
    refit["parameters"] |= {"settle": 0, "cluster": {"workers": 1}}
    # Deployments that were made with the first release hold these entry points.
    earlier = {"by-module": "flows.dpipe_flows.ingest", "by-file": "flows/dpipe_flows.py:ingest"}
    shutil.copytree(ROOT / "flows", tmp_path / "flows", ignore=shutil.ignore_patterns("dpipe_app"))
    (tmp_path / "storage.py").write_text("raise SystemExit('the user has a module of this name')")
    mixed(30).to_csv(table := tmp_path / "past.csv", index=False)
    for name, entrypoint in earlier.items():
        parameters = {"store": str(tmp_path / name), "files": [str(table)], "columns": {"action": ["action"]}}
        project["deployments"].append(
            {
                "name": name,
                "entrypoint": entrypoint,
                "work_pool": refit["work_pool"],
                "parameters": parameters,
            }
        )
    project["deployments"][-1]["pull"] = [
        {"prefect.deployments.steps.set_working_directory": {"directory": str(tmp_path)}}
    ]
    (tmp_path / "prefect.yaml").write_text(yaml.safe_dump(project))
    # Half of these are right, so they are not held back when they are added.
    halves(800, 1).assign(action="go").to_csv(inbox / "new.csv", index=False)
    prefect = [program("prefect"), "--no-prompt"]
    options = {"cwd": tmp_path, "env": environment}

    def end_of(name):
        return wait_for(lambda: ended(api, deployments={"name": {"any_": [name]}}), worker)

    with running(*prefect, "worker", "start", "--pool", "dpipe", "--type", "process", **options) as worker:
        wait_for(lambda: listed(api, "work_pools"), worker)
        subprocess.run([*prefect, "deploy", "--all"], check=True, capture_output=True, **options)
        assert {each["name"] for each in listed(api, "deployments")} == {
            each["name"] for each in project["deployments"]
        }
        # On a slow machine a second run may have ended too, with nothing new.
        states = end_of("refit")
        subprocess.run(
            [*prefect, "deployment", "delete", "dpipe-refit/refit"],
            check=True,
            capture_output=True,
            **options,
        )
        for each in earlier:
            subprocess.run(
                [*prefect, "deployment", "run", f"dpipe-ingest/{each}"],
                check=True,
                capture_output=True,
                **options,
            )
        assert [list(end_of(each)) for each in earlier] == [["Completed"], ["Completed"]]
    assert states.keys() - {"Unchanged"} == {"Rejected"}
    assert states["Rejected"]["type"] == "FAILED" and "Version 2: rejected" in states["Rejected"]["message"]
    assert dpipe.open(store).version == 1
