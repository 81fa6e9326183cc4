"""The Prefect servers that dpipe starts: one for `dpipe serve`, and a temporary one for other commands."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from typing import IO, Any

import httpx
from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import get_current_settings

from dpipe_app.environment import LOOPBACK

START_SECONDS = 180
STOP_SECONDS = 20


def start_server(
    listener: socket.socket, *options: str, log: IO[str] | None = None
) -> subprocess.Popen[bytes]:
    """Start a server on this socket, and wait until it answers. It does not outlive this process."""
    port = listener.getsockname()[1]
    # With -P, no file in the user's folder is taken for a module.
    command = [sys.executable, "-P", "-m", "dpipe_app.server", "--port", str(port), *options]
    with listener:
        server = subprocess.Popen(
            [*command, "--socket", str(listener.fileno())],
            env=os.environ | get_current_settings().to_environment_variables(exclude_unset=True),
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=log or subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
    try:
        # The socket listens already, so this request waits until the server is up, or has failed.
        httpx.get(f"http://{LOOPBACK}:{port}/api/health", trust_env=False, timeout=START_SECONDS)
    except BaseException as error:
        server.kill()
        server.communicate()
        if isinstance(error, httpx.HTTPError):
            hint = f"See {log.name}." if log else "Its error is above. --no-prefect runs without it."
            raise OSError(f"The Prefect server did not start. {hint}") from None
        raise
    return server


def stop_server(server: subprocess.Popen[bytes]) -> None:
    try:
        server.communicate(b"\n", STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


class TemporaryServer(SubprocessASGIServer):
    """Replaces Prefect's temporary server. With no address set, Prefect starts the first instance made."""

    _starting = threading.Lock()

    def start(self, timeout: int | None = None) -> None:
        with self._starting:
            if not self.running:
                listener = socket.create_server((LOOPBACK, 0))
                self.port = listener.getsockname()[1]
                self.server_process: subprocess.Popen[Any] | None = start_server(listener, "--temporary")
                self.running = True
                atexit.register(self.stop)

    def stop(self) -> None:
        if self.server_process is not None:
            stop_server(self.server_process)
        self.server_process = None
        self.running = False
