import pytest

from dpipe_app.environment import prepare
from dpipe_app.server import refusal

HOST = "127.0.0.1:4200"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": HOST},
        {"host": "[::1]:4200"},
        {"host": "prefect-server:4200"},
        {"host": HOST, "origin": f"http://{HOST}"},
        {"host": HOST, "origin": "http://localhost:4200"},
        {"host": "localhost:9000", "origin": "http://localhost:9000"},
        {"host": HOST, "sec-fetch-dest": "document", "sec-fetch-site": "cross-site"},
    ],
)
def test_programs_and_the_ui_are_answered(headers):
    assert refusal(headers, ["prefect-server"]) is None


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"host": "pages.example:4200"},
        {"host": "pages.example:4200", "origin": "http://pages.example:4200"},
        {"host": "localhost.pages.example:4200"},
        {"host": HOST, "origin": "http://pages.example"},
        {"host": HOST, "origin": "http://127.0.0.1:8888"},
        {"host": HOST, "origin": "http://localhost:port"},
        {"host": HOST, "origin": "null"},
        {"host": HOST, "sec-fetch-dest": "iframe"},
    ],
)
def test_other_pages_are_refused(headers):
    assert refusal(headers, ["prefect-server"])


@pytest.mark.parametrize(
    ("given", "exempt"),
    [
        ({}, None),
        ({"HTTP_PROXY": "a"}, "127.0.0.1,localhost"),
        ({"all_proxy": "a", "NO_PROXY": ".example,localhost"}, ".example,localhost,127.0.0.1"),
        ({"http_proxy": "a", "no_proxy": "*"}, "*"),
    ],
)
def test_loopback_is_added_to_the_hosts_that_bypass_a_proxy(given, exempt):
    prepare(environment := dict(given))
    assert environment.get("no_proxy") == exempt
