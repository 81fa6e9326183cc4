"""The server on which flows run if no address is set. This module takes seconds to import."""

import atexit
import subprocess
import threading
from typing import Any

from prefect.server.api.server import SubprocessASGIServer

from dpipe_app.own_server import await_server, launch_temporary, stop_server


class TemporaryServer(SubprocessASGIServer):
    """Replaces Prefect's temporary server. With no address set, Prefect starts the first instance made."""

    _starting = threading.Lock()

    def start(self, timeout: int | None = None) -> None:
        with self._starting:
            if not self.running:
                server, self.port = launch_temporary()
                launch_temporary.cache_clear()
                await_server(server, self.port, "Its error is above. --no-prefect runs without it.")
                self.server_process: subprocess.Popen[Any] | None = server
                self.running = True
                atexit.register(self.stop)

    def stop(self) -> None:
        if self.server_process is not None:
            stop_server(self.server_process)
        self.server_process = None
        self.running = False
