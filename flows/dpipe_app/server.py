"""Run a Prefect server that answers programs and its own UI, but no other web page."""

import argparse
import importlib
import ipaddress
import os
import signal
import socket
import threading
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from dpipe_app.environment import LOOPBACK, LOOPBACK_NAMES, collecting_seldom

EMBEDDED = ("iframe", "frame", "embed", "object")
# In memory, a lease is lost with the server, and the re-fit's one slot then stays taken.
LEASES_ON_DISK = "prefect.server.concurrency.lease_storage.filesystem"
SHUTDOWN_SECONDS = 5


def refusal(headers: Mapping[str, str], names: Collection[str]) -> str | None:
    """Return the reason to refuse a request, or None. Only the browser, not a page, can set these headers."""
    try:
        host = urlsplit(f"//{headers.get('host', '')}")
        origin = urlsplit(headers["origin"]) if "origin" in headers else host
        # The UI may be opened under one of this machine's names, and call the API under the other.
        is_own_page = origin.netloc == host.netloc or (
            origin.hostname in LOOPBACK_NAMES and host.hostname in LOOPBACK_NAMES and origin.port == host.port
        )
    except ValueError:
        return "The request's Host or Origin is not an address."
    # Anyone can point a domain at this machine, and their page would then count as the same origin.
    if host.hostname not in (*LOOPBACK_NAMES, *names) and not _is_ip_address(host.hostname or ""):
        return "This server does not go by that name. If it should, start it with --allow-host NAME."
    if not is_own_page or headers.get("sec-fetch-dest") in EMBEDDED:
        return "Other web pages may not use this server."
    return None


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def guarded(app: ASGIApp, names: Collection[str]) -> ASGIApp:
    """Add `refusal` to an app. Prefect's CORS and CSRF settings cover neither WebSockets nor host names."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        reason = None if scope["type"] == "lifespan" else refusal(Headers(scope=scope), names)
        if reason is None:
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send)

    return guard


@collecting_seldom()
def main() -> None:
    parser = argparse.ArgumentParser("python -m dpipe_app.server", description=__doc__)
    parser.add_argument("--host", default=LOOPBACK, help="the address to listen on")
    parser.add_argument("--port", type=int, default=4200)
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="a host name that clients use"
    )
    # dpipe gives these to the servers that it starts.
    parser.add_argument("--socket", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--temporary", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = [name.lower() for name in arguments.allow_host]
    if not arguments.temporary:
        os.environ.setdefault("PREFECT_API_URL", f"http://{LOOPBACK}:{arguments.port}/api")
        os.environ.setdefault("PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE", LEASES_ON_DISK)

    def create_guarded_app() -> ASGIApp:
        from prefect.server.api.server import create_app

        return guarded(create_app(ephemeral=arguments.temporary, final=True), names)

    server = uvicorn.Server(
        uvicorn.Config(
            create_guarded_app,
            factory=True,
            host=arguments.host,
            port=arguments.port,
            lifespan="on",
            log_level="error" if arguments.temporary else "info",
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    if arguments.socket is None:
        server.run()
    else:
        # The parent still has to record how a run ended.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        if arguments.temporary and not _is_wanted():
            return
        _end_with_parent(server)
        server.run([socket.socket(fileno=arguments.socket)])


def _is_wanted() -> bool:
    """Import the server's code, which takes seconds, while the parent checks its request. It then says so."""
    importlib.import_module("prefect.server.api.server")
    return bool(os.read(0, 1))


def _end_with_parent(server: uvicorn.Server) -> None:
    def wait() -> None:
        # Standard input is a pipe, which the parent writes to when it is done, and which ends if it dies.
        os.read(0, 1)
        server.should_exit = True

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    main()
