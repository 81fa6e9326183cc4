"""The service as users run it: in processes of its own, on loopback."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from selenium.webdriver.common.by import By

from tests.production.clients import SITUATION, counts_in, recorded
from tests.report import browser as browsing
from tests.servers import LOOPBACK, free_port, program, running, wait_for

pytestmark = pytest.mark.slow

OWN_APPLICATION = """
from fastapi import FastAPI
from dpipe.living.feedback import recorder
from dpipe.service import create_app

recorder.FLUSH_SECONDS = 1000
app = FastAPI()
app.mount("/patrols", create_app("store", record=True))
"""


def connect(port, path=""):
    """Each request has a connection of its own, so that any worker may take it."""
    url = f"http://{LOOPBACK}:{port}{path}"
    return httpx.Client(base_url=url, headers={"connection": "close"}, timeout=200, trust_env=False)


def decide(client):
    return client.post("/decide", json={"situation": SITUATION}).json()["id"]


def test_workers_share_their_metrics_and_confirmations_and_a_clean_stop_loses_no_record(store):
    port = free_port()
    command = [program("dpipe"), "api", store, "--port", port, "--workers", 2, "--record"]
    with running(*command, port=port) as process, connect(port) as client, ThreadPoolExecutor(4) as threads:
        ids = []

        def both_have_answered():
            ids.extend(threads.map(decide, [client] * 20))
            folder = Path(process.children()[-1].environ()["PROMETHEUS_MULTIPROC_DIR"])
            return sum(b"/decide" in path.read_bytes() for path in folder.glob("histogram*")) == 2

        wait_for(both_have_answered, process)
        assert counts_in(client.get("/metrics").text)["dpipe_decisions_total"] == len(ids)
        confirmation = {"id": ids[-1], "action": {"action": "go"}}
        results = list(threads.map(lambda _: client.post("/confirm", json=confirmation).json(), range(4)))
        assert [sum(each[name] for each in results) for name in ("added", "replaced", "unknown")] == [1, 0, 0]
        ids.extend(threads.map(decide, [client] * 20))
        process.send_signal(signal.SIGTERM)
        process.wait(200)
    assert {each.id for each in recorded(store)} == set(ids)


def test_a_mounted_service_shows_its_docs_from_this_host_alone_and_loses_no_record(
    store, tmp_path, monkeypatch
):
    (tmp_path / "own.py").write_text(OWN_APPLICATION)
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "own:app", "--host", LOOPBACK, "--port", port]
    # No name resolves, and no address but the service's own.
    monkeypatch.setattr(
        browsing, "QUIET", [*browsing.QUIET[:-1], f"{browsing.QUIET[-1]}, EXCLUDE {LOOPBACK}"]
    )
    with (
        browsing.chromium(tmp_path / "profile") as browser,
        running(*command, port=port, cwd=tmp_path) as process,
        connect(port, "/patrols") as client,
    ):
        browser.implicitly_wait(100)
        browser.get("about:blank")
        browsing.requests(browser)
        browser.get(f"{client.base_url}docs")
        for selector in (".opblock-summary-control", ".try-out__btn", ".execute"):
            browser.execute_script("arguments[0].click()", browser.find_element(By.CSS_SELECTOR, selector))
        assert (
            "weather" in browser.find_element(By.CSS_SELECTOR, ".live-responses-table .highlight-code").text
        )
        asked = browsing.requests(browser)
        assert f"{client.base_url}decide" in asked
        assert all(url.startswith((str(client.base_url), "blob:")) for url in asked)
        assert browser.get_log("browser") == []

        last = decide(client)
        assert not recorded(store)
        process.send_signal(signal.SIGTERM)
        process.wait(200)
    assert [each.id for each in recorded(store)][1:] == [last]
