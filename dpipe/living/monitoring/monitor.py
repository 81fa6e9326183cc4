"""All the monitor's checks, as the one JSON object that `dpipe monitor --json` prints."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median_high

import msgspec
import numpy as np

from dpipe.living.monitoring.accuracy import check_parts
from dpipe.living.monitoring.drift import find_drift
from dpipe.living.monitoring.sampling import latest_confirmations, recent_decisions, situations_of, units_of
from dpipe.living.monitoring.significance import Observed, is_too_novel
from dpipe.query.recording.recorded import Recorded, RecordedAnswer
from dpipe.results import Json, MonitorResult
from dpipe.space.encoder import Encoder
from dpipe.version.record import Version, read_version
from dpipe.version.state_name import StateName
from dpipe_storage.backends.files import PrunedError
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store

ALERTS = {
    "accuracy": "The accuracy of {part!r} has fallen from {promised:.1%} to {live:.1%}.",
    "confidence": "The mean confidence in {part!r} is {live:.1%}, but only {accuracy:.1%} are right.",
    "mean_cost": "The mean cost of {part!r} has risen from {promised:,.4g} to {live:,.4g}.",
    "mean_absolute_error": "The mean error of {part!r} has risen from {promised:,.4g} to {live:,.4g}.",
    "coverage": "The ranges of {part!r} hold {live:.1%} of the right amounts, and not {promised:.1%}.",
}


def monitor(location: str) -> MonitorResult:
    store = Store.open(location)
    state = read_state(store)
    number, version = read_version(store, state)
    schema = version.schema

    confirmations = latest_confirmations(store)
    promised_by, promising = _promising_version(store, state, confirmations) or (number, version)
    parts = check_parts(store, promising, confirmations)
    alerts = list(_alerts_of(parts))

    recent = recent_decisions(store)
    situations = situations_of(schema, recent.sample)
    novel = None
    if recent.sample:
        flags = [msgspec.json.decode(each.answer, type=RecordedAnswer).unfamiliar for each in recent.sample]
        unfamiliar = Observed(np.array(flags, np.float64), units_of(schema, situations))
        novel = unfamiliar.mean
        if is_too_novel(unfamiliar, version.evaluation.choice.rows if version.evaluation else 0):
            alerts.append(f"{novel:.1%} of the situations are unlike any experience.")
    drifted = find_drift(store, Encoder(schema, store), state.fitted(number), situations)
    alerts += [f"{each['feature']!r} has drifted: it is {each['change']}." for each in drifted]
    return {
        "version": number,
        "alerts": alerts,
        "confirmations": len(confirmations),
        "promised_by": promised_by,
        "parts": parts,
        "decisions": recent.count,
        "novel": novel,
        "drifted": drifted,
    }


def _promising_version(store: Store, state: State, records: Sequence[Recorded]) -> tuple[int, Version] | None:
    """Return the version that made the middle decision, unless it has been pruned."""
    if records:
        with suppress(PrunedError):
            return read_version(
                store, state, median_high(StateName.parse(each.state).version for each in records)
            )
    return None


def _alerts_of(parts: Mapping[str, Json]) -> Iterator[str]:
    for part, figures in parts.items():
        for name in figures["alerts"]:
            yield ALERTS[name].format(
                part=part,
                live=figures[name],
                promised=figures["promised"][name],
                accuracy=figures.get("accuracy"),
            )
