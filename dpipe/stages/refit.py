"""The re-fit: insert what is new into the served version or, with reason, fit afresh; then pass the gate."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, cast

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import Run
from dpipe.living.holding import hold_rejected, late_tables
from dpipe.living.ingest import Ingested, ingest
from dpipe.progress import Progress
from dpipe.query.info import as_json, describe
from dpipe.query.roster import ORIGIN
from dpipe.query.serving.policy import POLICY
from dpipe.results import RefitResult
from dpipe.selection.drift import growth_reasons, schema_reasons
from dpipe.selection.gate import Gate
from dpipe.settings import Columns, Settings
from dpipe.space.schema import Schema
from dpipe.stages.builders import Builders
from dpipe.stages.options import kept_settings
from dpipe.stages.pipeline import build_version, renewed_policy, start_run
from dpipe.stages.publish import publish
from dpipe.stages.refitting.gate import compare, count_to_forget, find_drift
from dpipe.stages.refitting.incremental import inserting_into
from dpipe.stages.refitting.relabel import only_actions_came, relabelling
from dpipe.stages.spectrum.stage import NoMapError, find_spectrum
from dpipe.stages.staging import Runner, Stages, run_directly
from dpipe.stages.stored_graph import Earlier
from dpipe.version.overlays.backlog import stands_as_fitted
from dpipe.version.record import Lineage, Version, served_version
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Refit:
    # `overtaken` is kept but not served, because a rollback or a later fit came while it ran.
    outcome: Literal["unchanged", "served", "rejected", "overtaken"]
    version: int | None = None
    full: bool = False
    reasons: tuple[str, ...] = ()
    gate: Gate | None = None
    kept_geometry: bool = False  # whether it has the served version's graph and maps


def report(location: str, done: Refit) -> RefitResult:
    """What `dpipe refit --json` prints: the served version, and what the re-fit did."""
    return cast(RefitResult, {**describe(location), "refit": as_json(done)})


def is_due(location: str, full: bool) -> bool:
    """Not if the served version or a later one has all that stands. So a rollback lasts till more comes."""
    store = Store.open(location)
    state = read_state(store)
    fits = [
        state.fitted(number)
        for number, listing in enumerate(state.versions, 1)
        if number >= (state.served or 0) and (listing.was_served or not listing.published.rejected)
    ]
    full = full or state.holds_erased(state.served)
    return full or not any(stands_as_fitted(store, state.contents, fitted) for fitted in fits)


def refit(
    location: str, full: bool, cluster: Cluster, progress: Progress, runner: Runner = run_directly
) -> Refit:
    stages = Stages(location, runner, progress)
    store = Store.open(location)
    if not is_due(location, full):
        return Refit("unchanged")
    table = stages.run(
        "ingest",
        partial(ingest, location, [], Columns(), progress, cluster, is_refit=True, keeps_columns=not full),
    )
    state = table.state
    served = served_version(store, table.state)
    settings = kept_settings(store, state)
    run = start_run(store, table, settings, cluster, progress)

    reasons = ["it was asked for" if full else "there is no sound version to add to"]
    version = None
    if state.holds_erased(state.served):
        reasons = ["rows are being erased"]
    elif served is not None and not full:
        try:
            if only_actions_came(run, table, served):
                version = _relabel(stages, run, settings, table, served)
            elif not (
                reasons := _reasons(store, table, served)
                or stages.run("drift", partial(_changes, run, table, served))
            ):
                version = _insert(stages, run, settings, table, served)
            version = version and _gated(stages, run, table, served, version)
        except NoMapError:
            version = None
            reasons = ["the served ε no longer gives a usable map"]
        except DamagedError:
            version = None
            reasons = ["a file that inserting needs is damaged"]
    # The fault may lie with the old distance and rounds, and not with the new rows.
    if version is not None and _is_rejected(store, state, version):
        reasons = ["inserting the new rows gave a clearly worse version"]
        version = None
    version = version or _gated(
        stages, run, table, served, _afresh(stages, run, settings, table, served, reasons)
    )

    rejected = _is_rejected(store, state, version)
    if rejected and version.gate is not None:
        # First, so that no crash leaves the rows of a rejected version voting.
        hold_rejected(store, state, _rejection(version.gate))
    policy = renewed_policy(stages, run, table, version)
    number, is_served = publish(store, version, table, rejected=rejected, policy=policy)
    outcome: Any = "rejected" if rejected else "served" if is_served else "overtaken"
    kept_geometry = served is not None and version.lineage is not None and version.graph == served.graph
    return Refit(outcome, number, version.lineage is None, version.reasons, version.gate, kept_geometry)


def _gated(stages: Stages, run: Run, table: Ingested, served: Version | None, version: Version) -> Version:
    state = table.state
    # The gate scores how well logged actions are repeated, which says nothing of a policy.
    if served is None or state.served is None or state.attachment(state.served, POLICY):
        return version
    fitted = state.fitted(state.served)
    gate = stages.run("gate", partial(compare, run, state.served, served, version, table.contents, fitted))
    return replace(version, gate=gate)


def _is_rejected(store: Store, state: State, version: Version) -> bool:
    """Only new tables can be blamed: a withdrawal and an accepted table are the user's own word."""
    if version.gate is None or not version.gate.rejects:
        return False
    tables = late_tables(store, state.contents, state.fitted(version.gate.served))
    return bool(tables) and not any(batch.accepted for batch in tables)


def _rejection(gate: Gate) -> str:
    return (
        f"A re-fit with it scored {gate.candidate_score:.1%} on {gate.rows:,} {gate.asked} rows, where "
        f"version {gate.served} scored {gate.served_score:.1%}."
    )


def _changes(run: Run, table: Ingested, served: Version) -> list[str]:
    """Reasons for a full fit that take a look at the rows that have gone or come."""
    contents = table.contents
    fitted = table.state.fitted(table.state.served or 0)
    (gone,) = run.each(
        "reading retired rows", partial(count_to_forget, run.store, served, contents), [fitted]
    )
    if gone:
        return [f"the served version has learned from {gone:,} rows that are withdrawn or corrected"]
    return find_drift(run, served, contents, fitted.numbered)


def _known(schema: Schema, experiences: int) -> int:
    """How many experiences know the part that most know."""
    return max((experiences - part.unknown for part in schema.parts), default=0)


def _lineage(table: Ingested, served: Version) -> Lineage:
    fitted = table.state.fitted(table.state.served or 0)
    known = _known(served.schema, fitted.count)
    return served.lineage or Lineage(fitted.numbered, fitted.retired, known)


def _reasons(store: Store, table: Ingested, served: Version) -> list[str]:
    """For a full fit, as far as they show without deciding anything."""
    contents = table.contents
    since = _lineage(table, served)
    changed = len(read_retired(store, contents.retirements).standing(since.numbered, contents.numbered))
    known = _known(table.schema, contents.count)
    reasons = [
        *schema_reasons(served.schema, table.schema),
        *growth_reasons(since.numbered - since.retired, changed, since.labelled, known),
    ]
    if served.evaluation and not served.evaluation.choice.rows:
        reasons.append("the served version had too few rows to choose on")
    if table.state.attachment(table.state.served, ORIGIN):
        # Its guide has seen its rows, so scoring them again would hold nothing out.
        reasons.append("the served version is an agent's, and inherited its distance")
    return reasons


def _afresh(
    stages: Stages, run: Run, settings: Settings, table: Ingested, served: Version | None, reasons: list[str]
) -> Version:
    run.progress.note(f"This is a full fit, because {'; '.join(reasons)}.")
    builders = Builders()
    if served is not None:
        earlier = Earlier(served.nodes, served.maps, warm=False)
        builders = Builders(spectrum=partial(find_spectrum, earlier=earlier))
    try:
        return replace(build_version(stages, run, settings, table, builders), reasons=tuple(reasons))
    except NoMapError:
        if settings.epsilons is None:
            raise
    settings = replace(settings, epsilons=None)
    return _afresh(
        stages,
        run,
        settings,
        table,
        served,
        [*reasons, "the given ε no longer suit, so the default grid is used"],
    )


def _insert(stages: Stages, run: Run, settings: Settings, table: Ingested, served: Version) -> Version:
    version = build_version(stages, run, settings, table, inserting_into(served))
    return replace(version, lineage=_lineage(table, served))


def _relabel(stages: Stages, run: Run, settings: Settings, table: Ingested, served: Version) -> Version:
    version = build_version(stages, run, settings, table, relabelling(served))
    # A row that has come again with its action is no growth.
    again = table.contents.numbered - table.state.fitted(table.state.served or 0).numbered
    since = _lineage(table, served)
    known = _known(table.schema, table.contents.count)
    return replace(version, lineage=Lineage(since.numbered + again, since.retired + again, known))
