"""What all flows have in common: their server, their tasks, and the watch for runs that die."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.runtime import deployment
from prefect.settings import get_current_settings

from dpipe.cluster.connection import Cluster
from dpipe.errors import InputError
from dpipe.jobs import Host
from dpipe.settings import ClusterOptions
from dpipe_app.progress import show_progress
from dpipe_app.run_progress import RunProgress, best_effort

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

RECORDED_FILES = 50
CRASH_AUTOMATION = "dpipe: a run without heartbeats has crashed"
MISSED_HEARTBEATS = 3

# A command starts its cluster while Prefect starts. A flow's parameters must be JSON, so it is passed here.
started_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)

# Importing the server's code takes seconds, which a run on a configured server need not pay.
if not get_current_settings().api.url:
    from dpipe_app.temporary_server import TemporaryServer

    TemporaryServer()


class _Flow(Flow[Parameters, Result]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Shorten a long list of files, which the server would refuse. The run still gets them all."""
        files = parameters.get("files")
        if isinstance(files, list) and len(files) > RECORDED_FILES:
            shortened = [*files[:RECORDED_FILES], f"and {len(files) - RECORDED_FILES:,} more"]
            parameters = parameters | {"files": shortened}
        return super().serialize_parameters(parameters)


def flow(name: str) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    return lambda function: _Flow(function, name=name)


def reach_server() -> None:
    """Start the temporary server, or fail at once and in plain words if a configured one does not answer."""
    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            raise InputError(
                "The Prefect server that PREFECT_API_URL or your Prefect profile names does not answer. "
                "Start it, unset that address to use a temporary one, or pass --no-prefect."
            )


@contextmanager
def hosted(stages: int, cluster: ClusterOptions | None = None) -> Iterator[Host]:
    heartbeat_seconds = get_current_settings().flows.heartbeat_frequency
    if deployment.id and heartbeat_seconds:
        with best_effort("the automation that detects crashes"):
            detect_crashes(timedelta(seconds=MISSED_HEARTBEATS * heartbeat_seconds))
    run_progress = RunProgress(stages)
    with show_progress(run_progress) as progress:
        yield Host(started_cluster.get() or cluster or ClusterOptions(), progress, _as_task)
    run_progress.end()


def _as_task(name: str, stage: Callable[[], Any]) -> Any:
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run() -> Any:
        return stage()

    return run()


def detect_crashes(silence: timedelta) -> None:
    """Have Prefect mark a silent run as crashed. If its machine died, it would show as running for ever."""
    trigger = EventTrigger.model_validate(
        {
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "match_related": {"prefect.resource.role": "flow", "prefect.resource.name": "dpipe-*"},
            "after": {"prefect.flow-run.heartbeat"},
            # Any state counts, because the flows give some states custom names.
            "expect": {"prefect.flow-run.*"},
            "for_each": {"prefect.resource.id"},
            "posture": Posture.Proactive,
            "within": silence,
        }
    )
    message = f"The run sent no heartbeat for {silence.total_seconds():.0f} s."
    crash = ChangeFlowRunState(name=None, state=StateType.CRASHED, message=message, force=False)
    with get_client(sync_client=True) as client:
        # An existing automation is left alone, since the user may have changed or paused it.
        if not client.read_automations_by_name(CRASH_AUTOMATION):
            client.create_automation(AutomationCore(name=CRASH_AUTOMATION, trigger=trigger, actions=[crash]))
