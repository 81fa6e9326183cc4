"""What a browser would send to one of the tests' own servers, for a page of its own and for any other."""

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.servers import LOOPBACK

FOREIGN = "http://pages.example"


def assert_closed_to_other_pages(port):
    own = f"http://{LOOPBACK}:{port}"
    with httpx.Client(base_url=f"{own}/api", trust_env=False, timeout=60) as client:
        for allowed in ({}, {"Origin": own}, {"Origin": f"http://localhost:{port}"}):
            assert client.post("/flows/filter", json={}, headers=allowed).status_code == 200
        renamed = {"Host": f"pages.example:{port}", "Origin": f"{FOREIGN}:{port}"}
        for refused in ({"Origin": FOREIGN}, renamed):
            # Without a content type, a browser sends this unasked.
            assert client.post("/flows/", content='{"name": "foreign"}', headers=refused).status_code == 403
        preflight = client.options(
            "/flows/", headers={"Origin": FOREIGN, "Access-Control-Request-Method": "POST"}
        )
        assert preflight.status_code == 403 and "access-control-allow-origin" not in preflight.headers
        assert client.get("/flows/name/foreign").status_code == 404
    events = f"ws://{LOOPBACK}:{port}/api/events/in"
    with connect(events, origin=own, subprotocols=["prefect"], proxy=None, open_timeout=60):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        connect(events, origin=FOREIGN, subprotocols=["prefect"], proxy=None, open_timeout=60)
