"""Asking the served version about new tables before they vote."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.encode import encode_labels, encode_table
from dpipe.query.served import Served
from dpipe.rounds.round import Round
from dpipe.selection.agreement import LEAST_ROWS, SIGNIFICANCE, Agreement, held_out_recalls
from dpipe.selection.evidence import Answers
from dpipe.space.hashing import hash_points, uniform
from dpipe.space.points import Floats
from dpipe.space.schema import Roles
from dpipe_storage.contents import Batch, Retirement
from dpipe_storage.files import DamagedError
from dpipe_storage.log import State
from dpipe_storage.retired import read_retired
from dpipe_storage.store import Store

# The tables of one add share the first number of sampled rows, but each gets at least the second.
SAMPLE_ROWS, LEAST_SAMPLE_ROWS = 2000, 50
SCREENING_SALT = 7


def find_contradictions(
    store: Store, state: State, batches: Sequence[Batch], replaced: Retirement | None, roles: Roles
) -> dict[Batch, str]:
    """The new batches whose actions contradict the served version, each with the reason."""
    # The actions of transitions were only tried, so they need not agree with anything.
    if state.served is None or roles.episodes is not None or sum(each.rows for each in batches) < LEAST_ROWS:
        return {}
    # A correction is judged by the rest of the base, unless too little of that is left.
    if replaced is not None and 2 * replaced.count <= state.contents.count:
        state = replace(state, contents=state.contents.plus((), replaced))
    try:
        served = Served(store, None, keep=False, state=state)
        if not served.version.evaluation.has_answers:
            return {}
        agreements = _ask_all(store, served, batches)
    except (DamagedError, InputError):  # the fit that follows mends the version, or changes its columns
        return {}
    parts = {index: name for index, name in enumerate(served.values) if name in roles.action}
    # Small tables may tell only together.
    samples = [[batch] for batch in batches] + ([list(batches)] if len(batches) > 1 else [])
    reasons: dict[Batch, str] = {}
    for sample in samples:
        for index, name in parts.items():
            agreement = Agreement.join([agreements[batch][index] for batch in sample])
            is_clear = agreement.p_value() < SIGNIFICANCE / (len(samples) * len(parts))
            if is_clear and (len(sample) == 1 or not reasons):
                reasons = dict.fromkeys(sample, _reason(served.number, name, agreement)) | reasons
    return reasons


def _ask_all(store: Store, served: Served, batches: Sequence[Batch]) -> dict[Batch, list[Agreement]]:
    answers = Answers.read(store, served.version.evaluation.folder)
    recalls = [
        held_out_recalls(answers.truth[:, index], answers.predictions[:, index], len(values))
        for index, values in enumerate(served.values.values())
    ]
    size = max(LEAST_SAMPLE_ROWS, SAMPLE_ROWS // len(batches))
    round = _fair_round(store, served)
    return {batch: _ask(store, served, round, recalls, batch, size) for batch in batches}


def _fair_round(store: Store, served: Served) -> Round:
    """The best round, but not the guide's if that has learned from rows that are now retired."""
    fitted, rounds = served.fitted, served.decider.rounds
    retired = read_retired(store, served.contents.retirements).before(np.array([fitted.numbered]))[0]
    if retired == fitted.retired:
        return rounds[-1]
    return [round for round in rounds if round == rounds[0] or not (round.trust or round.space == "guided")][
        -1
    ]


def _ask(
    store: Store, served: Served, round: Round, recalls: Sequence[Floats], batch: Batch, size: int
) -> list[Agreement]:
    """For each part."""
    decider = served.decider
    encoder = decider.situations.encoder
    sample = np.sort(uniform(np.arange(batch.rows), SCREENING_SALT).argsort()[:size])
    by_part: list[list[Agreement]] = [[] for _ in recalls]
    for table in read_numbered(store, [batch], sample):
        encoded = encode_table(encoder, table)
        labels = encode_labels(encoder, table)
        units = hash_points(encoded.points)
        if labels.groups is not None:
            units = np.where(labels.groups != 0, labels.groups, units)
        for inquiry in decider.inquire(encoded.points, encoded.unused).in_batches([round]):
            outcome = decider.run(round, inquiry)
            confidence = outcome.confidence(outcome.codes)
            for part, pieces in enumerate(by_part):
                pieces.append(
                    Agreement.of(
                        outcome.codes[:, part],
                        confidence[:, part],
                        ~outcome.unfamiliar,
                        labels.actions[inquiry.rows, part],
                        recalls[part],
                        units[inquiry.rows],
                    )
                )
    return [Agreement.join(pieces) for pieces in by_part]


def _reason(version: int, part: str, agreement: Agreement) -> str:
    familiar = agreement.familiar
    expected = agreement.expected[familiar].mean()
    return (
        f"Version {version} agrees with {part!r} in {agreement.right[familiar].mean():.0%} of "
        f"{familiar.sum():,} familiar situations, where about {expected:.0%} is usual."
    )
