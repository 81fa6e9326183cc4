"""Testing whether new tables contradict the served version, before their rows may vote."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import extents_of, join_small, read_with_numbers
from dpipe.ingest.encode import encode_labels, encode_stored, units_of_rows
from dpipe.ingest.vectors import with_vectors
from dpipe.query.serving.opening import open_served
from dpipe.query.serving.served import Served
from dpipe.selection.agreement import LEAST_ROWS, SIGNIFICANCE, Agreement, held_out_recalls
from dpipe.selection.evidence import Answers
from dpipe.space.hashing import uniform
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Roles
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.experiences.contents import Batch, Contents, Retirement
from dpipe_storage.experiences.retired import withdrawn_tables
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.state import State
from dpipe_storage.store import Store

# The tables of one add share a sample of SAMPLE_ROWS, but each gets at least LEAST_SAMPLE_ROWS.
SAMPLE_ROWS = 2000
LEAST_SAMPLE_ROWS = 50
SCREENING_SALT = 7
# An add of under SMALL_ROWS is also tested together with each of these numbers of recent small tables.
SMALL_ROWS = 50
RECENT_TABLES = (1, 2, 4, 8, 16, 32)


def find_contradictions(
    store: Store, state: State, batches: Sequence[Batch], replaced: Retirement | None, roles: Roles
) -> dict[Batch, str]:
    """Return the new batches whose actions contradict the served version, each with the reason."""
    # The actions of transitions were only tried, so they need not agree with anything.
    if state.served is None or roles.episodes is not None or not batches:
        return {}
    rows = sum(batch.rows for batch in batches)
    recent = _recent_small_tables(store, state, state.served) if rows < SMALL_ROWS else []
    if sum(recent) + rows < LEAST_ROWS:
        return {}
    # The recent tables are asked about too, so they must not vote for themselves.
    voting = state.contents.until(state.contents.numbered - sum(recent), state.contents.retired)
    # A correction is judged by the rest of the base, unless too little of that is left.
    if replaced is not None and 2 * replaced.count <= state.contents.count:
        voting = voting.plus((), replaced)
    try:
        # Reading the late rows is most of the cost, and too few rows that the fit gets right need no test.
        if rows < LEAST_ROWS and _are_all_right(
            open_served(store, state.served, keep=False, state=state), batches
        ):
            return {}
        served = open_served(store, None, keep=False, state=replace(state, contents=voting))
        has_answers = served.version.evaluated.has_answers
        return _judge(served, state.contents, batches, recent, roles) if has_answers else {}
    except (DamagedError, InputError):  # the fit that follows mends the version, or changes its columns
        return {}


def _are_all_right(served: Served, batches: Sequence[Batch]) -> bool:
    if not served.version.evaluated.has_answers:
        return True
    numbers = np.arange(sum(batch.rows for batch in batches))
    return all(each.right.all() for each in _ask(served, _recalls(served), batches, numbers)[0])


def _recent_small_tables(store: Store, state: State, served: int) -> list[int]:
    """Return the sizes of the latest tables that are small, not yet fitted and not accepted, latest first."""
    late = state.contents.numbered - state.fitted(served).numbered
    withdrawn = withdrawn_tables(store, state.contents)
    sizes = list[int]()
    for table in reversed(tables_of(store, state.contents.batches[-RECENT_TABLES[-1] :])):
        is_vouched_for = table.accepted or table.reinstated or table.only_fills or table.folder in withdrawn
        if (
            sum(sizes) == late
            or len(sizes) == RECENT_TABLES[-1]
            or table.rows >= SMALL_ROWS
            or is_vouched_for
        ):
            break
        sizes.append(table.rows)
    return sizes


def _judge(
    served: Served, contents: Contents, batches: Sequence[Batch], recent: Sequence[int], roles: Roles
) -> dict[Batch, str]:
    recalls = _recalls(served)
    size = max(LEAST_SAMPLE_ROWS, SAMPLE_ROWS // len(batches))
    agreements = {batch: _ask_about(served, recalls, batch, size) for batch in batches}
    parts = {index: name for index, name in enumerate(served.values) if name in roles.action}

    def joined(sample: Sequence[Batch], part: int) -> Agreement:
        return Agreement.join([agreements[batch][part] for batch in sample])

    # Small tables may be significant only together. Earlier ones are tested only for parts in doubt here.
    samples = [[batch] for batch in batches] + ([list(batches)] if len(batches) > 1 else [])
    tests = [(sample, part, joined(sample, part)) for sample in samples for part in parts]
    alone = len(batches) * len(parts)
    if recent and (doubts := {part: own for part in parts if (own := joined(batches, part)).p_value() < 1}):
        numbers = np.arange(contents.numbered - sum(recent), contents.numbered)
        earlier, known = _ask(served, recalls, contents.batches, numbers)
        for count in (count for count in RECENT_TABLES if count < 2 * len(recent)):
            start = contents.numbered - sum(recent[:count])
            for part, own in doubts.items():
                tests.append(
                    (list(batches), part, Agreement.join([earlier[part][known[part] >= start], own]))
                )
    reasons: dict[Batch, str] = {}
    for index, (sample, part, agreement) in enumerate(tests):
        if agreement.p_value() < SIGNIFICANCE / len(tests) and (index < alone or not reasons):
            reasons = dict.fromkeys(sample, _reason(served.number, parts[part], agreement)) | reasons
    for batch in batches if not reasons else ():
        if reason := _judge_each_action(served, agreements[batch], parts, SIGNIFICANCE / len(batches)):
            reasons[batch] = reason
    return {batch: reasons[batch] for batch in batches if batch in reasons}


def _judge_each_action(
    served: Served, agreements: Sequence[Agreement], parts: Mapping[int, str], significance: float
) -> str | None:
    """Test each action separately, because swapping two among many leaves most of a table right."""
    tests = [
        (name, served.values[name][code], agreement)
        for part, name in parts.items()
        for code, agreement in agreements[part].by_action().items()
    ]
    for name, value, agreement in tests:
        if agreement.p_value() < significance / len(tests):
            return _reason(served.number, name, agreement, f" whose {name!r} is {value!r}")
    return None


def _recalls(served: Served) -> list[Floats]:
    answers = Answers.read(served.store, served.version.evaluated.folder)
    values = served.node_index.values
    truth = values.of_actions(answers.truth)
    predictions = values.of_actions(answers.predictions)
    return [
        held_out_recalls(truth[:, index], predictions[:, index], size)
        for index, size in enumerate(values.sizes)
    ]


def _ask_about(served: Served, recalls: Sequence[Floats], batch: Batch, size: int) -> list[Agreement]:
    sample = np.empty(0, np.int64)
    for extent in extents_of(0, batch):
        drawn = np.append(sample, np.arange(extent.rows.start, extent.rows.stop))
        sample = np.sort(drawn[uniform(drawn, SCREENING_SALT).argsort()[:size]])
    if len(sample) == batch.rows:  # all its texts are embedded now, so the vectors are worth keeping
        with_vectors(served.store, served.encoder.schema, [batch])
    return _ask(served, recalls, [batch], sample)[0]


def _ask(
    served: Served, recalls: Sequence[Floats], batches: Sequence[Batch], sample: Ints
) -> tuple[list[Agreement], list[Ints]]:
    """Decide some rows. For each part of their actions, return how well it agrees and which rows know it."""
    round = served.rounds[-1]
    encoder = served.encoder
    by_part: list[list[Agreement]] = [[] for _ in recalls]
    known: list[list[Ints]] = [[] for _ in recalls]
    for rows, table in join_small(read_with_numbers(served.store, batches, sample)):
        encoded = encode_stored(encoder, batches, rows, table)
        labels = encode_labels(encoder, table)
        taken = served.node_index.values.of_actions(labels.actions)
        units = units_of_rows(encoded.points, labels)
        for places, outcome in served.run_in_batches(round, served.new_query(encoded.points, encoded.unused)):
            confidence = outcome.confidence(outcome.codes)
            for part, pieces in enumerate(by_part):
                known[part].append(rows[places][taken[places, part] >= 0])
                pieces.append(
                    Agreement.of(
                        outcome.codes[:, part],
                        confidence[:, part],
                        ~outcome.unfamiliar,
                        taken[places, part],
                        recalls[part],
                        units[places],
                    )
                )
    return [Agreement.join(pieces) for pieces in by_part], list(map(np.concatenate, known))


def _reason(version: int, part: str, agreement: Agreement, among: str = "") -> str:
    familiar = agreement.familiar
    expected = agreement.expected[familiar].mean()
    return (
        f"Version {version} agrees with {part!r} in {agreement.right[familiar].mean():.0%} of "
        f"{familiar.sum():,} familiar situations{among}, where about {expected:.0%} is usual."
    )
