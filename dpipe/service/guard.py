"""Who may call the service.

A web page can make its reader's browser call loopback, by its own name or from its own origin. Any other
address can be reached from other machines, so there every caller needs the token.
"""

import base64
import hmac
import ipaddress
import os
import re
from functools import lru_cache

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from dpipe.errors import InputError

TOKEN_VARIABLE = "DPIPE_API_TOKEN"
SHORTEST_TOKEN = 16

_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def read_token() -> bytes | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if 0 < len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"{TOKEN_VARIABLE} is too short. Give it {SHORTEST_TOKEN} random characters or more."
        )
    return os.fsencode(token) or None


@lru_cache(maxsize=64)
def is_loopback(address: str) -> bool | None:
    """Return None for what is no IP address, such as the path of a socket."""
    try:
        found = ipaddress.ip_address(address)
    except ValueError:
        return None
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback


def own_path(scope: Scope) -> str:
    """The request's path below where the service is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


class Guard:
    def __init__(self, app: ASGIApp, token: bytes | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and self._is_token(given):
            return None
        host = headers.get(b"host", b"")
        on_loopback = is_loopback((scope.get("server") or ("",))[0])
        needs_token = self._token is not None or on_loopback is False
        # A probe has no token, may come through a proxy with any Host, and learns nothing of the data.
        if needs_token and own_path(scope) == "/health":
            return None
        if on_loopback and not _LOOPBACK_HOST.fullmatch(host):
            return _refuse(403, f"The Host header must name loopback. Behind a proxy, set {TOKEN_VARIABLE}.")
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2].lower() != host.lower():
            return _refuse(
                403, "The Origin header names another site. Call the service from your own server."
            )
        if not needs_token:
            return None
        if self._token is None:
            return _refuse(
                403, f"Beyond loopback the service needs a token. Start it with {TOKEN_VARIABLE} set."
            )
        # A browser asks for a password, and that is how it opens /docs.
        if scheme.lower() == b"basic" and self._is_token(_password(given)):
            return None
        refusal = _refuse(401, "Give the token in the Authorization header, as `Bearer TOKEN`.")
        refusal.headers["WWW-Authenticate"] = 'Basic realm="dpipe"'
        return refusal

    def _is_token(self, given: bytes) -> bool:
        return self._token is not None and hmac.compare_digest(given.strip(), self._token)


def _password(credentials: bytes) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _refuse(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status)
