"""The scheduled deployment of `dpipe serve`, on the configured Prefect server or on one of its own."""

import hashlib
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

# It sets Prefect's environment, so it comes before Prefect.
from dpipe_app import flows

# isort: split

import httpx
import prefect
import psutil
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from dpipe.errors import InputError
from dpipe.settings import ClusterOptions
from dpipe.stages.cluster import sheltered_thread
from dpipe_app.jobs import Routine
from dpipe_storage.store import Store

LOOPBACK = "127.0.0.1"
START_SECONDS, STOP_SECONDS = 180, 20


def serve(store: Store, routine: Routine, cron: str, port: int, cluster: ClusterOptions) -> None:
    """Until it is stopped."""
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(f'--cron is {cron!r}. Give five fields in quotes, such as "*/15 * * * *".') from None
    with ExitStack() as stack:
        stack.callback(_end_descendants)
        if not (api := get_current_settings().api.url):
            api = stack.enter_context(_own_server(port))
            print(f"Prefect's UI is at http://{LOOPBACK}:{port}", file=sys.stderr)
        stack.enter_context(temporary_settings({PREFECT_API_URL: api}))
        flows.reach_server()
        deployment: Any = flows.refit.to_deployment(
            name=_name_of(store),
            cron=cron,
            parameters={"store": store.root, "cluster": asdict(cluster), **asdict(routine)},
            # A run that is due while another goes on would find the same files.
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        print(
            f"Serving dpipe-refit/{deployment.name} on the schedule {cron} (UTC). Ctrl-C stops it.",
            file=sys.stderr,
        )
        _free_slot(f"dpipe-refit/{deployment.name}")
        prefect.serve(deployment, print_starting_message=False)


def _free_slot(name: str) -> None:
    """A server that died during a run has forgotten its lease, and would cancel every later run."""
    with prefect.get_client(sync_client=True) as client, suppress(ObjectNotFound):
        if limit := client.read_deployment_by_name(name).global_concurrency_limit:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))


def _name_of(store: Store) -> str:
    """Two stores on one server must not replace each other's deployment."""
    name = re.sub(r"[^\w.-]+", "-", store.root.rpartition("/")[2])
    return f"{name}-{hashlib.sha256(store.root.encode()).hexdigest()[:8]}"


@contextmanager
def _own_server(port: int) -> Iterator[str]:
    """Schedules never fire on Prefect's temporary server."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is not free ({error.strerror}). Give another --port or, if Prefect is there, "
            f"set PREFECT_API_URL=http://{LOOPBACK}:{port}/api."
        ) from None
    api, log = f"http://{LOOPBACK}:{port}/api", Path(get_current_settings().home, "dpipe-server.log")
    command = [
        sys.executable,
        "-m",
        "prefect",
        "--no-prompt",
        "server",
        "start",
        "--host",
        LOOPBACK,
        "--port",
        str(port),
    ]
    log.parent.mkdir(parents=True, exist_ok=True)
    print("Starting a Prefect server.", file=sys.stderr)
    # It outlives a Ctrl-C, so that the schedule can still be paused.
    with log.open("w") as output, sheltered_thread() as thread:
        environment = os.environ | {"PREFECT_API_URL": api}
        server = thread.submit(
            lambda: subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        ).result()
    deadline = time.monotonic() + START_SECONDS
    while not _answers(api):
        if server.poll() is not None or time.monotonic() > deadline:
            raise OSError(f"The Prefect server did not start. See {log}.")
        time.sleep(0.5)
    yield api


def _answers(api: str) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"{api}/health", trust_env=False).is_success
    return False


def _end_descendants() -> None:
    """The server, and any run that was under way with its workers."""
    processes = psutil.Process().children(recursive=True)
    processes = [process for process in processes if not _is_tracker(process)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                end(process)
        _, processes = psutil.wait_procs(processes, STOP_SECONDS)


def _is_tracker(process: psutil.Process) -> bool:
    """multiprocessing's helper ignores signals, and ends with this process."""
    with suppress(psutil.Error):
        return "resource_tracker" in " ".join(process.cmdline())
    return True
