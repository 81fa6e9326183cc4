"""The scheduled deployment of `dpipe serve`, on the configured Prefect server or on one of its own."""

import hashlib
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import prefect
import psutil
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from dpipe.errors import InputError
from dpipe.jobs import Routine
from dpipe.settings import ClusterOptions
from dpipe_app import flows
from dpipe_app.environment import LOOPBACK
from dpipe_app.hosting import reach_server
from dpipe_app.own_server import STOP_SECONDS, start_server, stop_server
from dpipe_storage.store import Store


def serve(store: Store, routine: Routine, cron: str, port: int, cluster: ClusterOptions) -> None:
    """Run the re-fit on its schedule until the process is stopped."""
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(f'--cron is {cron!r}. Give five fields in quotes, such as "*/15 * * * *".') from None
    with ExitStack() as stack:
        if not (api := get_current_settings().api.url):
            api = stack.enter_context(_own_server(port))
            print(f"Prefect's UI is at http://{LOOPBACK}:{port}", file=sys.stderr)
        stack.enter_context(temporary_settings({PREFECT_API_URL: api}))
        stack.callback(_end_runs, spared=psutil.Process().children())
        reach_server()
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
    """Release the re-fit's concurrency slot. After a server crash it stays taken, and cancels every run."""
    with prefect.get_client(sync_client=True) as client, suppress(ObjectNotFound):
        if limit := client.read_deployment_by_name(name).global_concurrency_limit:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))


def _name_of(store: Store) -> str:
    """Name the deployment uniquely, so that two stores on one server do not replace each other's."""
    name = re.sub(r"[^\w.-]+", "-", store.root.rpartition("/")[2])
    return f"{name}-{hashlib.sha256(store.root.encode()).hexdigest()[:8]}"


@contextmanager
def _own_server(port: int) -> Iterator[str]:
    """Run a full server and yield its address, because schedules never fire on a temporary one."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Port {port} is not free ({error.strerror}). Give another --port or, if Prefect is there, "
            f"set PREFECT_API_URL=http://{LOOPBACK}:{port}/api."
        ) from None
    log = Path(get_current_settings().home, "dpipe-server.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    print("Starting a Prefect server.", file=sys.stderr)
    with log.open("w") as output:
        server = start_server(listener, log=output)
    try:
        yield f"http://{LOOPBACK}:{port}/api"
    finally:
        stop_server(server)


def _end_runs(spared: list[psutil.Process]) -> None:
    """End any run that is under way, with its workers, while the server can still record that."""
    processes = psutil.Process().children(recursive=True)
    processes = [process for process in processes if process not in spared and not _is_tracker(process)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                end(process)
        _, processes = psutil.wait_procs(processes, STOP_SECONDS)


def _is_tracker(process: psutil.Process) -> bool:
    """Recognise multiprocessing's resource tracker, which ignores signals and ends with this process."""
    with suppress(psutil.Error):
        return "resource_tracker" in " ".join(process.cmdline())
    return True
