"""Running the application under uvicorn, in one process or several."""

import json
import os
import socket
from contextlib import nullcontext
from tempfile import TemporaryDirectory

import uvicorn
from fastapi import FastAPI

from dpipe.errors import InputError
from dpipe.service.app import create_app
from dpipe.service.guard import TOKEN_VARIABLE, is_loopback, read_token
from dpipe.service.metrics import FOLDER_VARIABLE
from dpipe.version.record import read_version
from dpipe_storage.log import read_state
from dpipe_storage.store import Store

# Workers are new processes, and learn from this variable what to serve.
ARGUMENTS_VARIABLE = "DPIPE_API_ARGUMENTS"
# A worker that is loading a version may be slow to answer its supervisor.
UNRESPONSIVE_SECONDS = 60
# So that a caller that never finishes its request cannot keep the records from being written.
STOPPING_SECONDS = 10


def check_service(location: str, host: str, port: int) -> Store:
    """Find the mistakes that would stop every worker."""
    store = Store.open(location)
    read_version(store, read_state(store))
    if read_token() is None and not (host == "localhost" or is_loopback(host)):
        raise InputError(
            f"Other machines may reach {host}, so callers need a token. Set {TOKEN_VARIABLE} to a long "
            "random text, or leave --host out."
        )
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"The service cannot listen on {host}, port {port}: {error}. Try another --port."
        ) from None
    return store


def run_service(store: Store, host: str, port: int, workers: int, *, record: bool) -> None:
    os.environ[ARGUMENTS_VARIABLE] = json.dumps({"store": store.root, "record": record})
    with TemporaryDirectory(prefix="dpipe-metrics-") if workers > 1 else nullcontext() as folder:
        if folder is not None:
            os.environ[FOLDER_VARIABLE] = folder
        run_server(f"{__name__}:{app_from_environment.__name__}", host, port, workers)


def run_server(factory: str, host: str, port: int, workers: int) -> None:
    uvicorn.run(
        factory,
        factory=True,
        host=host,
        port=port,
        workers=workers,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=STOPPING_SECONDS,
        timeout_worker_healthcheck=UNRESPONSIVE_SECONDS,
    )


def app_from_environment() -> FastAPI:
    return create_app(**json.loads(os.environ[ARGUMENTS_VARIABLE]))
