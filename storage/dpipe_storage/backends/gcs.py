"""Google Cloud Storage, through its JSON interface, with google-auth for the credentials.

Google's own client is not used, because it sends requests of its own from background threads.
"""

import json
import secrets
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import requests
import urllib3
from google.auth import credentials, exceptions, identity_pool
from google.auth.transport.requests import Request
from google.oauth2 import credentials as user_credentials
from google.oauth2 import service_account

from dpipe_storage.backends import service
from dpipe_storage.backends.files import PIECE_BYTES, Stat, StoreError
from dpipe_storage.backends.service import Environment, Failure, ListingPage, Service

ENDPOINT = "https://storage.googleapis.com"
SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
SOURCES = (
    ("file", ("GOOGLE_APPLICATION_CREDENTIALS",)),
    ("token", ("GOOGLE_OAUTH_ACCESS_TOKEN",)),
    ("instance", ("GCE_METADATA_HOST",)),
)
FILE_TYPES: dict[str, Any] = {
    "service_account": partial(service_account.Credentials.from_service_account_info, scopes=SCOPES),
    "authorized_user": user_credentials.Credentials.from_authorized_user_info,
    "external_account": partial(identity_pool.Credentials.from_info, scopes=SCOPES),
}


class _StatusError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class GoogleService(Service):
    VARIABLES = ("GOOGLE_", "GCE_METADATA_HOST", "STORAGE_EMULATOR_HOST")
    SETTINGS = "the credentials and STORAGE_EMULATOR_HOST"

    def __init__(self, environment: Environment) -> None:
        endpoint = environment.get("STORAGE_EMULATOR_HOST", ENDPOINT).rstrip("/")
        self._endpoint = endpoint if "://" in endpoint else f"http://{endpoint}"
        self._credentials = _credentials(environment)
        self._refreshing = threading.Lock()
        self._token_request = partial(Request(), timeout=service.STALL_SECONDS)
        self._session = requests.Session()
        self._session.auth = self._sign
        self._session.mount(self._endpoint, requests.adapters.HTTPAdapter(pool_maxsize=service.CONNECTIONS))

    @staticmethod
    def failure_of(error: Exception) -> Failure | None:
        match error:
            case _StatusError():
                return error.failure
            case requests.ConnectionError() | exceptions.TransportError():
                return Failure(cause="no connection")
            case (
                requests.Timeout()
                | requests.exceptions.ChunkedEncodingError()
                | urllib3.exceptions.HTTPError()
            ):
                return Failure(cause="broken")
            case exceptions.GoogleAuthError():
                return Failure(cause="broken" if error.retryable else "no role")
        return Failure() if isinstance(error, requests.RequestException) else None

    def stat(self, bucket: str, key: str) -> Stat:
        return _stat(self._send("GET", "storage", bucket, key).json())

    def get(self, bucket: str, key: str, start: int, stop: int | None, tag: str) -> Iterator[bytes]:
        # An object that was zipped on upload keeps its size and its ranges only if it is asked for so.
        headers = {"Accept-Encoding": "gzip", "Range": service.range_header(start, stop)}
        query = {"alt": "media", "ifGenerationMatch": tag or None}
        with self._send(
            "GET", "download/storage", bucket, key, params=query, headers=headers, stream=True
        ) as answer:
            # Emulators ignore the condition.
            if tag and answer.headers.get("X-Goog-Generation", tag) != tag:
                raise _StatusError(Failure(412))
            yield from answer.raw.stream(PIECE_BYTES, decode_content=False)

    def put(self, bucket: str, key: str, file: BinaryIO, size: int, *, if_absent: bool) -> None:
        query: dict[str, object] = {"uploadType": "media", "name": key}
        kind = "application/octet-stream"
        body: BinaryIO | bytes = file if size else b""
        # A condition goes with this form of upload in Google's clients, so emulators know it for no other.
        if if_absent:
            query = {"uploadType": "multipart", "ifGenerationMatch": 0}
            edge = secrets.token_hex(16)
            about = f"--{edge}\r\nContent-Type: application/json\r\n\r\n{json.dumps({'name': key})}\r\n"
            body = f"{about}--{edge}\r\nContent-Type: {kind}\r\n\r\n".encode() + file.read()
            body += f"\r\n--{edge}--".encode()
            kind = f"multipart/related; boundary={edge}"
        self._send("POST", "upload/storage", bucket, params=query, headers={"Content-Type": kind}, data=body)

    def delete(self, bucket: str, key: str, tag: str) -> None:
        self._send("DELETE", "storage", bucket, key, params={"ifGenerationMatch": tag or None})

    def page(self, bucket: str, prefix: str, delimiter: str | None, token: str | None) -> ListingPage:
        query = {"prefix": prefix, "delimiter": delimiter, "pageToken": token}
        answer = self._send("GET", "storage", bucket, params=query).json()
        objects = {each["name"]: _stat(each) for each in answer.get("items", ())}
        return ListingPage(objects, answer.get("prefixes", []), answer.get("nextPageToken"))

    def _send(self, method: str, root: str, bucket: str, key: str = "", **options: Any) -> requests.Response:
        url = f"{self._endpoint}/{root}/v1/b/{bucket}/o" + (f"/{quote(key, safe='')}" if key else "")
        answer = self._session.request(method, url, timeout=service.STALL_SECONDS, **options)
        if not answer.ok:
            # Reading the body frees the connection.
            _ = answer.content
            lacks_bucket = answer.status_code == 404 and not key
            raise _StatusError(Failure(answer.status_code, "no bucket" if lacks_bucket else "other"))
        return answer

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        with self._refreshing:
            self._credentials.before_request(
                self._token_request, request.method, request.url, request.headers
            )
        return request


class _InstanceCredentials(credentials.Credentials):
    """google-auth's own class would ask the usual address, if it was imported before another was named."""

    def __init__(self, host: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"

    def refresh(self, request: Any) -> None:
        with requests.Session() as session:
            session.trust_env = False  # a proxy must not see the token
            answer = session.get(
                self._url, headers={"Metadata-Flavor": "Google"}, timeout=service.STALL_SECONDS
            )
        if not answer.ok:
            raise exceptions.RefreshError(retryable=answer.status_code >= 429)
        grant = answer.json()
        self.token = grant["access_token"]
        self.expiry = datetime.now(UTC).replace(tzinfo=None) + timedelta(seconds=grant["expires_in"])


def _credentials(environment: Environment) -> Any:
    if service.is_switched_on(environment, "GOOGLE_SKIP_SIGNATURE"):
        return credentials.AnonymousCredentials()
    source = service.credential_source(environment, SOURCES, "gs")
    if source == "token":
        return user_credentials.Credentials(environment["GOOGLE_OAUTH_ACCESS_TOKEN"].strip())
    if source == "instance":
        return _InstanceCredentials(environment["GCE_METADATA_HOST"])
    try:
        about = json.loads(Path(environment["GOOGLE_APPLICATION_CREDENTIALS"]).expanduser().read_bytes())
        return FILE_TYPES[about["type"]](about)
    except (OSError, ValueError, KeyError, TypeError, exceptions.GoogleAuthError):
        # The variable is not repeated, since it may hold the key itself.
        raise StoreError(
            "GOOGLE_APPLICATION_CREDENTIALS does not name a readable file of credentials. Name a JSON file "
            f"whose type is one of {', '.join(FILE_TYPES)}."
        ) from None


def _stat(about: dict[str, Any]) -> Stat:
    modified = datetime.fromisoformat(about["updated"]).timestamp()
    return Stat(int(about.get("size", 0)), modified, str(about["generation"]))
