"""What a Prefect server has kept of the runs."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import httpx

# A schedule. Its sixth field is of seconds.
OFTEN = "* * * * * */20"


def listed(api, kind, **filters):
    # A server that is starting accepts the request, and answers when it is up.
    with suppress(httpx.TransportError):
        return httpx.post(f"{api}/{kind}/filter", json=filters, trust_env=False, timeout=60).json()
    return []


def ended(api, **filters):
    """The state of each run that has ended by itself, by its name."""
    runs = listed(api, "flow_runs", **filters)
    return {
        run["state_name"]: run["state"]
        for run in runs
        if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")
    }


def _select(environment, query, *values):
    with closing(sqlite3.connect(Path(environment["PREFECT_HOME"], "prefect.db"), timeout=60)) as database:
        return database.execute(query, values).fetchall()


def flow_states(environment, store):
    query = (
        "select state_type from flow_run where json_extract(parameters, '$.store') = ? order by start_time"
    )
    return [state for (state,) in _select(environment, query, str(store))]


def tasks(environment, *stores):
    """The stage and the state of each task of the runs on these stores."""
    query = """select task.name, task.state_type, json_extract(flow.parameters, '$.store')
        from task_run task join flow_run flow on flow.id = task.flow_run_id order by task.start_time"""
    found = _select(environment, query)
    return [(name.partition("-")[0], state) for name, state, store in found if store in map(str, stores)]


def report_links(environment):
    query = "select data from artifact where key = 'dpipe-report' order by created"
    return [json.loads(data) for (data,) in _select(environment, query)]
