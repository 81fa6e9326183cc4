"""The Prefect servers that dpipe starts: one for `dpipe serve`, and a temporary one for other commands."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

import httpx
from prefect.settings import get_current_settings

from dpipe_app.environment import LOOPBACK

START_SECONDS = 180
STOP_SECONDS = 20


def start_server(listener: socket.socket, log: IO[str]) -> subprocess.Popen[bytes]:
    """Start a server on this socket, and wait until it answers."""
    port = listener.getsockname()[1]
    server = _launch(listener, log=log)
    await_server(server, port, f"See {log.name}.")
    return server


@cache
def _load_temporary() -> tuple[subprocess.Popen[bytes], int]:
    """A server that imports its code, and touches no database until it reads a line."""
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    return _launch(listener, "--temporary"), port


@cache
def launch_temporary() -> tuple[subprocess.Popen[bytes], int]:
    """Begin to start this process's temporary server, and give it with its port."""
    server, port = _load_temporary()
    _load_temporary.cache_clear()
    assert server.stdin is not None
    # If it has failed, `await_server` says so.
    with suppress(BrokenPipeError):
        os.write(server.stdin.fileno(), b"\n")
    return server, port


@contextmanager
def loading_if_unconfigured() -> Iterator[None]:
    """Let the temporary server import its code meanwhile. It is stopped unless the block launches it."""
    if _is_unconfigured():
        _load_temporary()
    try:
        yield
    finally:
        if _load_temporary.cache_info().currsize:
            server, _ = _load_temporary()
            _load_temporary.cache_clear()
            server.kill()
            server.communicate()


def launch_if_unconfigured() -> None:
    """Let the temporary server start while this process imports the rest of Prefect."""
    if _is_unconfigured():
        launch_temporary()


def _is_unconfigured() -> bool:
    settings = get_current_settings()
    return not settings.api.url and settings.server.ephemeral.enabled


def _launch(listener: socket.socket, *options: str, log: IO[str] | None = None) -> subprocess.Popen[bytes]:
    """The server does not outlive this process."""
    port = listener.getsockname()[1]
    # With -P, no file in the user's folder is taken for a module.
    command = [sys.executable, "-P", "-m", "dpipe_app.server", "--port", str(port), *options]
    with listener:
        return subprocess.Popen(
            [*command, "--socket", str(listener.fileno())],
            env=os.environ | get_current_settings().to_environment_variables(exclude_unset=True),
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=log or subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )


def await_server(server: subprocess.Popen[bytes], port: int, hint: str) -> None:
    try:
        # The socket listens already, so this request waits until the server is up, or has failed.
        httpx.get(f"http://{LOOPBACK}:{port}/api/health", trust_env=False, timeout=START_SECONDS)
    except BaseException as error:
        server.kill()
        server.communicate()
        if isinstance(error, httpx.HTTPError):
            raise OSError(f"The Prefect server did not start. {hint}") from None
        raise


def stop_server(server: subprocess.Popen[bytes]) -> None:
    try:
        server.communicate(b"\n", STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
