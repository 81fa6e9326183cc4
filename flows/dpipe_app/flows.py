"""The Prefect flows. Each stage is a task in the flow's process, and fans out over one Dask client."""

import sys
from dataclasses import asdict
from typing import Any

from prefect import State
from prefect.states import Completed, Failed

from dpipe import jobs
from dpipe.errors import RejectedError
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.results import GroupsResult, PolicyResult, SplitResult, WaveletsResult
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.query.info import describe
from dpipe.query.serving.question import DecideOptions
from dpipe.query.tables.answer_files import AnswerFile
from dpipe.report.wording import held_notes
from dpipe.results import DecideResult, EvaluateResult, InfoResult, IngestResult
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe_app.artifacts import link_report, show_gate, show_groups, show_scores
from dpipe_app.cli.changes import summarise_gate
from dpipe_app.hosting import flow, hosted
from dpipe_app.run_progress import best_effort

FIT_STAGES = 7
REFIT_STAGES = 11
# A split has a further stage for each agent.
SPLIT_STAGES = 2
POLICY_STAGES = 3


@flow(name="dpipe-ingest")
def ingest(
    store: str,
    files: list[str],
    columns: Columns | None = None,
    reading: Reading | None = None,
    cluster: ClusterOptions | None = None,
) -> IngestResult:
    """Add tables to a store, which may be new, without fitting."""
    with hosted(1, cluster) as host:
        return jobs.ingest(host, store, files, columns or Columns(), reading)


@flow(name="dpipe-add")
def add(
    store: str,
    files: list[str],
    id: str | None = None,
    reading: Reading | None = None,
    restore: bool = False,
    update: bool = False,
    cluster: ClusterOptions | None = None,
    remove_missing: bool = False,
) -> Any:
    """Add tables that the served version can read. Their rows vote at once, unless they contradict it."""
    with hosted(1, cluster) as host:
        done = jobs.add(
            host, store, files, id, reading, restore=restore, update=update, remove_missing=remove_missing
        )
    if held := done.get("held_back"):
        return Completed(name="HeldBack", message=" ".join(held_notes(held)), data=done)
    return done


@flow(name="dpipe-confirm")
def confirm(store: str, files: list[str], reading: Reading | None = None, restore: bool = False) -> Any:
    """Make experiences of recorded decisions, with the actions that proved right."""
    with hosted(1) as host:
        done = jobs.confirm(host, store, files, reading, restore=restore)
    if held := done.get("held_back"):
        return Completed(name="HeldBack", message=" ".join(held_notes(held)), data=done)
    if left := done["unknown"] + len(done["refused"]):
        return Completed(name="Unconfirmed", message=f"Ids that are unknown or refused: {left:,}.", data=done)
    return done


@flow(name="dpipe-monitor")
def monitor(store: str) -> Any:
    """Compare live accuracy and situations with what was promised. With an alert, it ends as `Alert`."""
    with hosted(1) as host:
        found = jobs.monitor(host, store)
    return (
        Completed(name="Alert", message=" ".join(found["alerts"]), data=found) if found["alerts"] else found
    )


@flow(name="dpipe-fit")
def fit(
    store: str,
    files: list[str] | None = None,
    columns: Columns | None = None,
    settings: dict[str, Any] | Settings | None = None,
    cluster: ClusterOptions | None = None,
    reading: Reading | None = None,
) -> InfoResult:
    """Add any tables, fit all that the store holds, and serve it. Settings that are not given are kept."""
    given = asdict(settings) if isinstance(settings, Settings) else settings or {}
    with hosted(FIT_STAGES, cluster) as host:
        info = jobs.fit(host, store, files or [], columns or Columns(), given, reading)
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
    replay: float = jobs.Routine.replay,
) -> Any:
    """Take in an inbox's files, fit what is new, and serve it unless it is clearly worse."""
    with hosted(REFIT_STAGES, cluster) as host:
        info = jobs.refit(host, store, full, jobs.Routine(inbox, settle, keep, reading, replay))
    done = info["refit"]
    state: State[Any]
    if done["version"] is None:
        state = Completed(name="Unchanged", message="Nothing is new.", data=info)
    else:
        with best_effort("its tables of scores"):
            show_scores(describe(store, done["version"])["held_out"], f"Version {done['version']}, held out")
            show_gate(done["gate"], done["version"])
        link_report(store, done["version"])
        message = f"Version {done['version']}: {done['outcome']}. {summarise_gate(info)}"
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
    store: str,
    file: str,
    cluster: ClusterOptions | None = None,
    reading: Reading | None = None,
    version: int | str | None = None,
) -> EvaluateResult:
    """Score the served version on a separate table."""
    with hosted(1, cluster) as host:
        scores = jobs.evaluate(host, store, file, reading, version)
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
    version: int | str | None = None,
    where: dict[str, Any] | None = None,
    accept: dict[str, Any] | None = None,
    record: bool = False,
) -> DecideResult:
    """Write a file with a decision for each row of a table, as `dpipe decide --output` does."""
    options = DecideOptions(min_confidence, accept, where=where)
    with hosted(1, cluster) as host:
        return jobs.decide(host, store, file, output, options, reading, keep or (), version, record=record)


@flow(name="dpipe-suggest")
def suggest(store: str, output: str, count: int = 100, cluster: ClusterOptions | None = None) -> DecideResult:
    """Write a file with the rows to label next, as `dpipe suggest` prints them."""
    target = AnswerFile.named(output, [])
    with hosted(1, cluster) as host:
        return {"rows": target.write([jobs.suggest(host, store, count)], host.progress.note)}


@flow(name="dpipe-audit")
def audit(store: str, output: str, count: int = 100, cluster: ClusterOptions | None = None) -> DecideResult:
    """Write a file with the stored actions that are likeliest to be wrong, as `dpipe audit` prints them."""
    target = AnswerFile.named(output, [])
    with hosted(1, cluster) as host:
        return {"rows": target.write([jobs.audit(host, store, count)], host.progress.note)}


@flow(name="dpipe-wavelets")
def wavelets(
    store: str, options: WaveletOptions | None = None, cluster: ClusterOptions | None = None
) -> WaveletsResult:
    """Build the served version's tree of diffusion wavelets, and attach it."""
    with hosted(1, cluster) as host:
        return jobs.wavelets(host, store, options or WaveletOptions())


@flow(name="dpipe-groups")
def groups(
    store: str, options: GroupOptions | None = None, cluster: ClusterOptions | None = None
) -> GroupsResult:
    """Cut the served version's experiences into nested groups, and describe each."""
    with hosted(1, cluster) as host:
        found = jobs.groups(host, store, options or GroupOptions())
    with best_effort("its table of groups"):
        show_groups(found["groups"], found["version"])
    link_report(store, found["version"], renew=True)
    return found


@flow(name="dpipe-split")
def split(
    store: str, output: str, options: SplitOptions, cluster: ClusterOptions | None = None
) -> SplitResult:
    """Write a smaller store for each agent, and the summary from which they bid."""
    with hosted(SPLIT_STAGES + options.agents, cluster) as host:
        return jobs.split(host, store, output, options)


@flow(name="dpipe-policy")
def policy(
    store: str, options: PolicyOptions | None = None, cluster: ClusterOptions | None = None
) -> PolicyResult:
    """Find a policy from the served version's transitions, and make it decide by value."""
    with hosted(POLICY_STAGES, cluster) as host:
        return jobs.policy(host, store, options or PolicyOptions())
