"""What a Prefect server has kept of the runs."""

import json
import sqlite3
from pathlib import Path


def runs(environment, table):
    database = sqlite3.connect(Path(environment["PREFECT_HOME"], "prefect.db"))
    found = database.execute(f"select name, state_type from {table} order by start_time").fetchall()
    database.close()
    return found


def report_links(environment):
    database = sqlite3.connect(Path(environment["PREFECT_HOME"], "prefect.db"))
    found = database.execute(
        "select data from artifact where key = 'dpipe-report' order by created"
    ).fetchall()
    database.close()
    return [json.loads(data) for (data,) in found]
