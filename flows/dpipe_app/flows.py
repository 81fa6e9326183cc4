"""The Prefect flows. Each stage is a task in the flow's process, and fans out over one Dask client."""

import sys
from dataclasses import asdict
from typing import Any

from prefect import State
from prefect.states import Completed, Failed

from dpipe.errors import RejectedError
from dpipe.query.info import describe
from dpipe.query.served import DecideOptions
from dpipe.report.wording import held_notes
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe_app import jobs
from dpipe_app.artifacts import link_report, show_gate, show_scores
from dpipe_app.cli.changes import summarise_gate
from dpipe_app.hosting import flow, hosted
from dpipe_app.run_progress import best_effort

FIT_STAGES = 7
REFIT_STAGES = 11


@flow(name="dpipe-ingest")
def ingest(
    store: str, files: list[str], columns: Columns | None = None, reading: Reading | None = None
) -> dict[str, Any]:
    """Add tables to a store, which may be new, without fitting."""
    with hosted(1) as host:
        return jobs.ingest(store, files, columns or Columns(), host, reading)


@flow(name="dpipe-add")
def add(
    store: str, files: list[str], id: str | None = None, reading: Reading | None = None, restore: bool = False
) -> Any:
    """Add tables that the served version can read. Their rows vote at once, unless they contradict it."""
    with hosted(1) as host:
        done = jobs.add(store, files, id, host, reading, restore=restore)
    if held := done.get("held_back"):
        return Completed(name="HeldBack", message=" ".join(held_notes(held)), data=done)
    return done


@flow(name="dpipe-fit")
def fit(
    store: str,
    files: list[str] | None = None,
    columns: Columns | None = None,
    settings: dict[str, Any] | Settings | None = None,
    cluster: ClusterOptions | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Add any tables, fit all that the store holds, and serve it. Settings that are not given are kept."""
    with hosted(FIT_STAGES) as host:
        info = jobs.fit(
            store,
            files or [],
            columns or Columns(),
            asdict(settings) if isinstance(settings, Settings) else settings or {},
            cluster or ClusterOptions(),
            host,
            reading,
        )
    with best_effort("its table of scores"):
        show_scores(info["held_out"], f"Version {info['version']}, held out")
    link_report(store, info["version"])
    return info


@flow(name="dpipe-refit")
def refit(
    store: str,
    full: bool = False,
    cluster: ClusterOptions | None = None,
    inbox: str | None = None,
    settle: float = jobs.Routine.settle,
    keep: int | None = None,
    reading: Reading | None = None,
) -> Any:
    """Take in an inbox's files, fit what is new, and serve it unless it is clearly worse."""
    with hosted(REFIT_STAGES) as host:
        info = jobs.refit(
            store, full, cluster or ClusterOptions(), jobs.Routine(inbox, settle, keep, reading), host
        )
    done = info["refit"]
    state: State[Any]
    if done["outcome"] == "unchanged":
        state = Completed(name="Unchanged", message="Nothing is new.", data=info)
    else:
        with best_effort("its tables of scores"):
            show_scores(describe(store, done["version"])["held_out"], f"Version {done['version']}, held out")
            show_gate(done["gate"], done["version"])
        link_report(store, done["version"])
        message = f"Version {done['version']}: {done['outcome']}. {summarise_gate(done)}"
        print(message, file=sys.stderr)
        if done["outcome"] == "rejected":
            return Failed(name="Rejected", message=message, data=RejectedError(message, info))
        state = Completed(message=message, data=info)
    if held := info.get("inbox", {}).get("held_back"):
        return Completed(name="HeldBack", message=f"Files held back: {len(held)}. {state.message}", data=info)
    if aside := info.get("inbox", {}).get("rejected"):
        return Completed(
            name="SetAside", message=f"Files set aside: {len(aside)}. {state.message}", data=info
        )
    return state


@flow(name="dpipe-evaluate")
def evaluate(
    store: str, file: str, cluster: ClusterOptions | None = None, reading: Reading | None = None
) -> dict[str, Any]:
    """Score the served version on a separate table."""
    with hosted(1) as host:
        scores = jobs.evaluate(store, file, cluster or ClusterOptions(), host, reading)
    with best_effort("its table of scores"):
        show_scores(scores, f"Version {scores['version']}")
    return scores


@flow(name="dpipe-decide")
def decide(
    store: str,
    file: str,
    output: str,
    min_confidence: float = 0.0,
    cluster: ClusterOptions | None = None,
    reading: Reading | None = None,
    keep: list[str] | None = None,
) -> dict[str, int]:
    """Write a file with a decision for each row of a table, as `dpipe decide --output` does."""
    with hosted(1) as host:
        return jobs.decide(
            store,
            file,
            output,
            DecideOptions(min_confidence),
            cluster or ClusterOptions(),
            host,
            reading,
            keep or (),
        )
