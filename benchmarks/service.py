"""`dpipe api` beside a FastAPI endpoint that does nothing, and under load while the store changes.

python -m benchmarks.service needs wrk, and takes about three minutes on two cores. `--requests 0` leaves out
the changing store, and takes half as long. The synthetic base has 34 features and an action of 8 parts. Both
servers run with the same settings on loopback, get the same requests from wrk on the same machine, and take
turns.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import pandas as pd
from fastapi import FastAPI

import dpipe
from benchmarks.measure import DPIPE, print_header, print_row
from dpipe.cluster.connection import IN_PROCESS
from dpipe.living import upkeep
from dpipe.service.server import run_server
from dpipe.synthetic import write_demo_tables
from tests.servers import LOOPBACK, free_port, running, wait_for

SITUATIONS = 5000
CONNECTIONS = 32
TURNS = 9
# Long enough for each worker to have read the usual precedents.
WARMING_SECONDS = 4
ADDED_ROWS = 100
SCRIPT = """
local requests, last = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local headers = {["Content-Type"] = "application/json"}
    -- One worker may accept all of a turn's connections, so now and then one is made anew.
    if #requests % 100 == 99 then headers["Connection"] = "close" end
    requests[#requests + 1] = wrk.format("POST", nil, headers, line)
  end
end
function request()
  last = last % #requests + 1
  return requests[last]
end
"""


def peer() -> FastAPI:
    """It takes the JSON as any endpoint must, checks nothing more, and uses no thread."""
    app = FastAPI()

    @app.post("/decide")
    async def decide(body: dict[str, Any]):
        return {}

    return app


@contextmanager
def serving(*command: object, workers: int) -> Iterator[str]:
    port = free_port()
    with tempfile.NamedTemporaryFile("w") as log:
        arguments = [*command, "--port", port, "--workers", workers]
        with running(*arguments, port=port, stderr=log) as process:
            wait_for(lambda: Path(log.name).read_text().count("startup complete") == workers, process)
            yield f"http://{LOOPBACK}:{port}"
            process.terminate()
            process.wait(60)


def load(folder: Path, url: str, seconds: int) -> tuple[int, int, float]:
    """The requests, the errors among them, and the requests a second."""
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "10s", "-s", folder / "post.lua"]
    printed = subprocess.check_output(["wrk", *options, url, "--", folder / "bodies.jsonl"], text=True)
    failures = " ".join(re.findall(r"(?:Socket errors|3xx responses):(.*)", printed))
    return (
        int(re.findall(r"(\d+) requests in", printed)[0]),
        sum(map(int, re.findall(r"\d+", failures))),
        float(re.findall(r"Requests/sec: +(.*)", printed)[0]),
    )


def compare(folder: Path, workers: int, seconds: int) -> None:
    api = (DPIPE, "api", folder / "store")
    with (
        serving(sys.executable, "-m", "benchmarks.service", workers=workers) as nothing,
        serving(*api, workers=workers) as plain,
        serving(*api, "--record", workers=workers) as recording,
    ):
        body = (folder / "bodies.jsonl").read_text().partition("\n")[0]
        assert httpx.post(f"{plain}/decide", content=body, trust_env=False).json()["precedents"]
        urls = {
            "FastAPI, doing nothing": f"{nothing}/decide",
            "dpipe api, with precedents": f"{plain}/decide",
            "dpipe api --record, with precedents": f"{recording}/decide",
        }
        for url in urls.values():
            load(folder, url, WARMING_SECONDS)
        turns = [[load(folder, url, seconds) for url in urls.values()] for _ in range(TURNS)]
    columns = ("Requests a second", "Of the first", "In the worst and the best turn", "Errors")
    print_header(f"With {workers} workers", "Endpoint", *columns)
    for place, name in enumerate(urls):
        rate = median(turn[place][2] for turn in turns)
        shares = [turn[place][2] / turn[0][2] for turn in turns]
        errors = sum(turn[place][1] for turn in turns)
        print_row(
            name, f"{rate:,.0f}", f"{median(shares):.0%}", f"{min(shares):.0%}, {max(shares):.0%}", errors
        )


def endure(folder: Path, further: pd.DataFrame, workers: int, requests: int) -> None:
    """Each prune deletes at once all but the served version, so the service's own goes under its feet."""
    store = folder / "store"
    done = threading.Event()
    results = []

    def keep_asking(url: str) -> None:
        while not done.is_set():
            results.append(load(folder, f"{url}/decide", 3))

    with serving(DPIPE, "api", store, "--record", workers=workers) as url:
        asker = threading.Thread(target=keep_asking, args=[url])
        asker.start()
        pruned = 0
        try:
            for start in range(0, len(further), ADDED_ROWS):
                dpipe.add(store, further[start : start + ADDED_ROWS])
                dpipe.refit(store, client=IN_PROCESS)
                pruned += len(upkeep.prune(str(store), 0, 0, replay_days=0)["versions"])
                if pruned >= 2 and sum(each[0] for each in results) >= requests:
                    break
        finally:
            done.set()
            asker.join()
        served = httpx.get(f"{url}/health", trust_env=False).json()["version"]
    print_header("While the store changes", "Requests", "Errors", "Versions pruned", "Version reached")
    print_row(f"{sum(each[0] for each in results):,}", sum(each[1] for each in results), pruned, served)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=1, help="of each turn")
    parser.add_argument("--requests", type=int, default=100_000, help="while the store changes, or 0")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--port", type=int, help="only run the endpoint that does nothing")
    arguments = parser.parse_args()
    if arguments.port:
        return run_server("benchmarks.service:peer", LOOPBACK, arguments.port, arguments.workers)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables = write_demo_tables(folder, rows=(arguments.rows, SITUATIONS + 100 * ADDED_ROWS))
        dpipe.fit(
            folder / "store", tables.base, tables.action, schema=tables.schema, client=IN_PROCESS
        ).warm_up()
        further = pd.read_csv(tables.held_out, keep_default_na=False)
        situations = further[:SITUATIONS].drop(columns=list(tables.action)).to_dict("records")
        (folder / "bodies.jsonl").write_text(
            "\n".join(json.dumps({"situation": each}) for each in situations)
        )
        (folder / "post.lua").write_text(SCRIPT)
        compare(folder, arguments.workers, arguments.seconds)
        if arguments.requests:
            endure(folder, further[SITUATIONS:], arguments.workers, arguments.requests)


if __name__ == "__main__":
    main()
