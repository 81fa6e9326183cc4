"""What the experiences that are newer than the served version say of it, and of a candidate to replace it."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from dpipe.cluster.run import Run
from dpipe.errors import InputError
from dpipe.ingest.blocks import read_with_numbers
from dpipe.ingest.encode import encode_labels, encode_stored
from dpipe.learn.sample import Sample
from dpipe.query.decider import Decider
from dpipe.rounds.objective import Objective
from dpipe.selection.drift import decision_reasons, new_actions
from dpipe.selection.gate import Gate
from dpipe.selection.intervals import Gain
from dpipe.selection.split import REPORT_FOLD, STRETCHES, units
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import Hashes, hash_points, uniform
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.vocabulary import UNKNOWN_ACTION
from dpipe.stages.comparing.held_out import (
    GATE_SALT,
    as_encoded_by,
    decide_hidden,
    plain_situations,
    read_encoded_by,
    reported_rows,
)
from dpipe.stages.encoding.stage import embed_batches
from dpipe.stages.sampling import draw
from dpipe.stages.scoring import score_rows
from dpipe.version.node_index import NodeIndex
from dpipe.version.record import Version
from dpipe.version.situations import Situations
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.store import Store

SAMPLE_ROWS = 2000
LEAST_UNITS = 8
DRIFT_SALT = 5


def find_drift(run: Run, served: Version, contents: Contents, start: int) -> list[str]:
    """Reasons for a full fit, from the served decisions on a sample of the experiences from `start` on."""
    numbers = read_retired(run.store, contents.retirements).standing(start, contents.numbered)
    if served.evaluation is None or not len(numbers):
        return []
    embed_batches(run, contents, served.schema)  # now, so that the sample is not embedded twice
    sample = np.sort(numbers[uniform(numbers, run.seed + DRIFT_SALT).argsort()[:SAMPLE_ROWS]])
    (reasons,) = run.each("deciding new rows", partial(_drift, run.store, served, contents), [sample])
    return reasons


def count_to_forget(store: Store, served: Version, contents: Contents, fitted: Contents) -> int:
    """How many of the experiences that a version has learned from are retired.

    One that had no action does not count if its situation has come again, as it does when the action arrives.
    """
    since = read_retired(store, contents.since(fitted)).numbers
    if not len(gone := since[since < fitted.numbered]):
        return 0
    late = read_retired(store, contents.retirements).standing(fitted.numbered, contents.numbered)
    situations, counts = _situations(store, served, contents, gone)
    if not counts.all():
        counts |= ~np.isin(situations, _situations(store, served, contents, late)[0])
    return int(counts.sum())


def brings_only_actions(store: Store, served: Version, contents: Contents, fitted: Contents) -> bool:
    """Whether the same situations stand as were fitted, and no row that has been replaced had an action."""
    if contents.count != fitted.count:
        return False
    since = read_retired(store, contents.since(fitted)).numbers
    late = read_retired(store, contents.retirements).standing(fitted.numbered, contents.numbered)
    gone, had_action = _situations(store, served, contents, since[since < fitted.numbered])
    come, _ = _situations(store, served, contents, late)
    return not had_action.any() and np.array_equal(np.sort(gone), np.sort(come))


def compare(
    run: Run, number: int, served: Version, candidate: Version, contents: Contents, fitted: Contents
) -> Gate | None:
    """The comparison that rejects the candidate or, if neither does, the one on new rows."""
    folds = min(served.nodes.folds, candidate.nodes.folds)
    names = [[(part.name, part.kind) for part in version.schema.parts] for version in (served, candidate)]
    if folds < 3 or names[0] != names[1]:
        return None
    since = contents.since(fitted)
    withdrawn = read_retired(run.store, tuple(each for each in since if each.withdrawn)).numbers
    share = float((withdrawn < fitted.numbered).sum() / fitted.count)

    def gate(kind: Literal["new", "older"], asked: Sample) -> Gate:
        (theirs,) = run.each("reading rows", partial(as_encoded_by, run.store, served, contents), [asked])
        _, before = decide_hidden(run, _scored_like(served, candidate), theirs)
        _, after = decide_hidden(run, candidate, asked)
        # Both versions answer the same rows, so with a few days or groups the rows still tell them apart.
        is_few = len(np.unique(asked.units)) < LEAST_UNITS
        gain = Gain.of(after - before, asked.experiences if is_few else asked.units)
        return Gate(number, len(asked), float(before.mean()), float(after.mean()), gain, kind, share)

    try:
        new = _new_rows(run, candidate, contents.numbered, fitted.numbered, folds)
        gates = [gate("new", new)] if len(new) else []
        # A new action takes some older situations from the actions that they had, and rightly so.
        has_new_action = bool(gates) and any(new_actions(served.schema, candidate.schema))
        if not has_new_action and len(older := _older_rows(run, served, candidate)):
            gates.append(gate("older", older))
    except (DamagedError, InputError) as error:
        run.progress.note(f"Version {number} cannot be compared with the new one. {error}")
        return None
    return max(gates, key=lambda each: each.rejects, default=None)


def _scored_like(served: Version, candidate: Version) -> Version:
    """An amount's errors count in units of its deviation, which must be the same for both versions."""
    parts = tuple(
        replace(
            own,
            scale=replace(
                own.scale,
                deviation=other.amount_scale.deviation,
                largest_error=other.amount_scale.largest_error,
            ),
        )
        if own.scale
        else own
        for own, other in zip(served.schema.parts, candidate.schema.parts, strict=True)
    )
    return replace(served, schema=replace(served.schema, parts=parts))


def _new_rows(run: Run, candidate: Version, stop: int, start: int, folds: int) -> Sample:
    """Each is asked with its fold and fold 0 hidden, in both versions."""
    plain = plain_situations(run, candidate)
    asked = draw(run, plain, _shares(plain, stop - start, folds), GATE_SALT, start=start)
    return asked[asked.experiences[: 2 * SAMPLE_ROWS].argsort()]


def _older_rows(run: Run, served: Version, candidate: Version) -> Sample:
    """Rows that lie in fold 0 of both versions, so that neither has seen their actions."""
    share = SAMPLE_ROWS / max(1, served.nodes.labelled[REPORT_FOLD])
    asked = reported_rows(run, candidate, share)
    return asked[np.isin(asked.experiences, reported_rows(run, served, share).experiences)]


def _shares(plain: Situations, new: int, folds: int) -> Floats:
    """Of the new experiences in each fold. Each fold that is asked costs a search, or a field, of its own."""
    labelled = np.array(plain.nodes.labelled)
    shares = np.zeros(plain.nodes.folds)
    if plain.schema.time is not None:  # only the latest rows can be asked without their future
        shares[REPORT_FOLD] = SAMPLE_ROWS / max(1, min(new, labelled[REPORT_FOLD]))
        return shares
    expected = (new * labelled / plain.nodes.experiences)[:folds].cumsum()
    used = min(folds, int(expected.searchsorted(SAMPLE_ROWS)) + 1)
    shares[:used] = SAMPLE_ROWS / max(1, expected[used - 1])
    return shares


def _drift(store: Store, served: Version, contents: Contents, sample: Ints) -> list[str]:
    encoded, labels = read_encoded_by(store, served, contents, sample)
    node_index = NodeIndex(store, served.schema, served.geometry, served.graph)
    decider = Decider(node_index, served, served.evaluated, served.published, served.empty_as_value)
    unit: Ints = units(sample, labels.ids, labels.groups)
    if labels.times is not None:
        unit = labels.times.argsort().argsort() * STRETCHES // len(sample)
    steps = served.evaluated.choice.served_steps
    sums, unfamiliar = score_rows(decider, steps, encoded, labels, unit)
    scores = sums.scores(Objective(served.schema, served.settings.metric), list(steps))
    return list(decision_reasons(len(sample), unfamiliar, served.evaluated.scores, scores))


def _situations(store: Store, version: Version, contents: Contents, numbers: Ints) -> tuple[Hashes, Mask]:
    """A hash of each one's situation, and whether any part of its action is known."""
    encoder = Encoder(version.schema, store)
    hashes = [np.empty(0, np.uint64)]
    is_labelled = [np.empty(0, bool)]
    for own, table in read_with_numbers(store, contents.batches, numbers):
        hashes.append(hash_points(encode_stored(encoder, contents.batches, own, table).points))
        is_labelled.append((encode_labels(encoder, table).actions != UNKNOWN_ACTION).any(axis=1))
    return np.concatenate(hashes), np.concatenate(is_labelled)
