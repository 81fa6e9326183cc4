"""Whom the clients of Google's and Azure's stores ask for credentials, and how they retry, on one mock."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import dpipe
from dpipe.location import Location
from dpipe_storage.backends import retries, service
from tests.emulators import AZURE_KEY, clients_of, only_loopback
from tests.servers import LOOPBACK, free_port

pytestmark = pytest.mark.slow

DATA = bytes(range(256)) * 100
ABOUT = {"size": len(DATA), "updated": "2024-01-01T00:00:00Z", "generation": "1"}
GRANT = {
    "access_token": "granted",
    "expires_in": 3600,
    "expires_on": 7e9,
    "resource": "",
    "token_type": "Bearer",
}


class _Mock(BaseHTTPRequestHandler):
    """It grants a token at any path with "token" in it, and is one object at any other."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path.partition("?")[0], self.headers.get("Authorization")))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "drop":
            return
        is_about = self.path.startswith("/storage")
        body = json.dumps(GRANT if "token" in self.path else ABOUT).encode()
        body = body if is_about or "token" in self.path else DATA
        span = self.headers.get("x-ms-range") or self.headers.get("Range")
        start = int(span.removeprefix("bytes=").partition("-")[0]) if span else 0
        self.send_response(fault if isinstance(fault, int) else 206 if span else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Type", "application/octet-stream" if body is DATA else "application/json")
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.send_header("ETag", '"1"')
        self.send_header("x-ms-blob-type", "BlockBlob")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[start : start + 1000 if fault == "cut" else None])

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "LONGEST_WAIT_SECONDS", 0.001)
    with ThreadingHTTPServer((LOOPBACK, 0), _Mock) as server:
        server.seen, server.faults = [], []
        server.url = f"http://{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        endpoints = {
            "STORAGE_EMULATOR_HOST": server.url,
            "AZURE_STORAGE_ENDPOINT": f"{server.url}/tests",
            "AZURE_STORAGE_ACCOUNT_NAME": "tests",
        }
        with clients_of(endpoints, tmp_path), only_loopback():
            yield server
        server.shutdown()


@pytest.fixture
def with_keys(mock, monkeypatch):
    """Keys, and the mock as the metadata service too."""
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "own")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", AZURE_KEY)
    monkeypatch.setenv("GCE_METADATA_HOST", mock.url.removeprefix("http://"))
    monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", mock.url)
    return mock


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_without_credentials_nobody_is_asked(mock, scheme):
    with pytest.raises(dpipe.StoreError, match="needs credentials in the environment"):
        dpipe.open(f"{scheme}://bucket/store")
    assert not mock.seen


@pytest.mark.parametrize("scheme", ["gs", "az"])
@pytest.mark.parametrize("faults", [[], [503, 429, "drop"], [None, "cut", 500]], ids=["sound", "busy", "cut"])
def test_a_read_is_retried_and_with_keys_asks_no_metadata_service(with_keys, scheme, faults):
    with_keys.faults += faults
    assert Location.at(f"{scheme}://bucket/file").read_bytes() == DATA
    assert not with_keys.faults and all(path.endswith("/file") for path, _ in with_keys.seen)


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_an_address_that_never_answers_is_named_as_out_of_reach(with_keys, monkeypatch, scheme):
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", 0.05)
    for name in ("STORAGE_EMULATOR_HOST", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, f"http://{LOOPBACK}:{free_port()}")
    with pytest.raises(dpipe.StoreError, match="cannot be reached"):
        dpipe.open(f"{scheme}://bucket/store")


@pytest.mark.parametrize(
    ("scheme", "name", "message"),
    [
        ("az", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID is not"),
        ("az", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET is not"),
        ("az", "AZURE_FEDERATED_TOKEN_FILE", "needs AZURE_TENANT_ID"),
        ("az", "IDENTITY_HEADER", "IDENTITY_ENDPOINT is not"),
        ("az", "AZURE_STORAGE_CONNECTION_STRING", "malformed"),
        ("gs", "GOOGLE_APPLICATION_CREDENTIALS", "does not name a readable file"),
    ],
)
def test_half_a_set_is_refused_without_a_secret_and_no_other_is_tried(
    with_keys, monkeypatch, scheme, name, message
):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv(name, "hush")
    with pytest.raises(dpipe.StoreError, match=message) as error:
        dpipe.open(f"{scheme}://bucket/store")
    assert "hush" not in str(error.value) and not with_keys.seen


def test_googles_metadata_service_is_asked_once_where_it_is_named(with_keys, monkeypatch):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    assert Location.at("gs://bucket/file").read_bytes() == DATA
    assert with_keys.seen[0] == ("/computeMetadata/v1/instance/service-accounts/default/token", None)
    assert [token for _, token in with_keys.seen[1:]] == ["Bearer granted"] * 2


def test_a_service_accounts_key_is_exchanged_where_its_file_says(with_keys, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    about = {"type": "service_account", "client_email": "tests@example.invalid", "private_key": key.decode()}
    (tmp_path / "key.json").write_text(json.dumps(about | {"token_uri": f"{with_keys.url}/token"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert Location.at("gs://bucket/file").stat().size == len(DATA)
    assert with_keys.seen == [("/token", None), ("/storage/v1/b/bucket/o/file", "Bearer granted")]


def test_azures_metadata_service_is_asked_where_it_is_named(with_keys, monkeypatch):
    """The client sends a token only by HTTPS, which the mock lacks, so the token is asked for directly."""
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"https://{LOOPBACK}:{free_port()}/tests")
    credential = service.shared_service(service.service_class("az"))._client.credential
    assert credential.get_token("storage/.default").token == "granted"
    assert with_keys.seen == [("/metadata/identity/oauth2/token", None)]


@pytest.mark.parametrize(
    ("scheme", "package", "extra"), [("gs", "google.auth", "gcs"), ("az", "azure", "azure")]
)
def test_a_missing_library_is_named_by_its_extra(mock, monkeypatch, scheme, package, extra):
    monkeypatch.delitem(sys.modules, f"dpipe_storage.backends.{service.SERVICES[scheme][0]}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(dpipe.StoreError, match=rf"pip install 'dpipe\[{extra}\]'"):
        dpipe.open(f"{scheme}://bucket/store")
