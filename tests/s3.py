"""A mock of S3 on loopback, in a thread of this process, whose every answer a test can interfere with."""

import os
import threading
import time
import zlib
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from dpipe_storage.store import _files
from tests.servers import LOOPBACK, without


class MockS3(ThreadingHTTPServer):
    """One bucket, under any name.

    `interfere(method, key)` gives None, a status to refuse with, or one of these: "drop" the request,
    "lose" its answer, "cut" its answer short, "repeat" it, "echo" it once more later, or "stall".
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__((LOOPBACK, 0), _Handler)
        self.objects = {}  # each one's bytes, and the time when it was put
        self.page_size = 1000
        self.sent_bytes = 0
        self.interfere = lambda method, key: None
        self.echoes = []
        self.stopped = threading.Event()
        self._lock = threading.Lock()

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""

    def put(self, key, data, age=0):
        self.objects[key] = data, time.time() - age

    def deliver_echoes(self):
        while self.echoes:
            self.answer(*self.echoes.pop(0))

    def answer(self, method, key, query, headers, body):
        with self._lock:
            if "list-type" in query:
                return 200, {}, self._listing(query)
            if method == "PUT":
                if headers.get("If-None-Match") == "*" and key in self.objects:
                    return _refusal(412)
                self.put(key, body)
                return 200, {}, b""
            if method == "DELETE":
                self.objects.pop(key, None)
                return 204, {}, b""
            if key not in self.objects:
                return _refusal(404)
            data, modified = self.objects[key]
            if headers.get("If-Match", _tag(data)) != _tag(data):
                return _refusal(412)
            first, _, last = headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            part = data[int(first) : int(last) + 1 if last else None]
            self.sent_bytes += len(part) if method == "GET" else 0
            about = {"Last-Modified": formatdate(modified, usegmt=True), "ETag": _tag(data)}
            return 206 if "Range" in headers else 200, about, part

    def _listing(self, query):
        prefix = query.get("prefix", "")
        entries = {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                folder = f"{prefix}{name}/"
                entries[folder] = f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
            else:
                data, modified = self.objects[key]
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><LastModified>"
                    f"{datetime.fromtimestamp(modified, UTC).isoformat()}</LastModified>"
                    f"<ETag>{_tag(data)}</ETag></Contents>"
                )
        left = [key for key in entries if key > query.get("continuation-token", "")]
        page = left[: self.page_size]
        text = "".join(map(entries.get, page))
        if page != left:
            token = f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>"
            text += f"<IsTruncated>true</IsTruncated>{token}"
        return f"<ListBucketResult>{text}</ListBucketResult>".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        key = query.get("prefix") or unquote(url.path[1:].partition("/")[2])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = self.command, key, query, self.headers, body
        fault = self.server.interfere(self.command, key)
        self.close_connection = fault in ("drop", "lose", "cut", "stall")
        if fault == "stall":
            self.server.stopped.wait()
        if fault in ("drop", "stall"):
            return
        if fault == "repeat":
            self.server.answer(*request)
        if fault == "echo":
            self.server.echoes.append(request)
        status, headers, data = _refusal(fault) if isinstance(fault, int) else self.server.answer(*request)
        if fault == "lose":
            return
        lines = [f"{name}: {value}\r\n" for name, value in (headers | {"Content-Length": len(data)}).items()]
        sent = b"" if self.command == "HEAD" else data[: len(data) // 2] if fault == "cut" else data
        self.wfile.write(f"HTTP/1.1 {status} Mock\r\n{''.join(lines)}\r\n".encode() + sent)

    do_HEAD = do_PUT = do_DELETE = do_GET


def _tag(data):
    return f'"{zlib.crc32(data)}"'


def _refusal(status):
    return status, {}, b"<Error><Code>Refused</Code></Error>"


@contextmanager
def mock_s3(cache):
    """The environment names it, and no other service, until the block ends."""
    with MockS3() as server:
        variables = without("AWS_") | {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "a-key-for-tests",
            "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests",
            "DPIPE_CACHE": str(cache),
            "no_proxy": LOOPBACK,
        }
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        # An earlier test's store of the same name would keep that test's cache.
        _files.cache_clear()
        try:
            with patch.dict(os.environ, variables, clear=True):
                yield server
        finally:
            _files.cache_clear()
            server.stopped.set()
            server.shutdown()
