"""What the experiences that are newer than the served version say of it, and of a candidate to replace it."""

from dataclasses import replace
from functools import partial

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_standing
from dpipe.ingest.encode import Encoded, Labels, encode_labels, encode_table
from dpipe.learn.sample import Sample
from dpipe.query.decider import Decider
from dpipe.query.situations import Situations
from dpipe.query.version import Version
from dpipe.rounds.objective import Objective
from dpipe.selection.drift import decision_reasons
from dpipe.selection.gate import Gate
from dpipe.selection.scores import Gain
from dpipe.selection.split import REPORT_FOLD, STRETCHES, UNREPORTED, units
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import uniform
from dpipe.space.points import Floats, Ints, Points
from dpipe.stages.catalogue import find_actions
from dpipe.stages.questions import Examiner
from dpipe.stages.run import Run
from dpipe.stages.sampling import draw
from dpipe.stages.scoring import score_rows
from dpipe.stages.selecting import Trial
from dpipe_storage.contents import Contents
from dpipe_storage.files import DamagedError
from dpipe_storage.retired import Retired, read_retired
from dpipe_storage.store import Store

SAMPLE_ROWS = 2000
DRIFT_SALT, GATE_SALT = 5, 6


def find_drift(run: Run, served: Version, contents: Contents, start: int) -> list[str]:
    """Reasons for a full fit, from the served decisions on a sample of the experiences from `start` on."""
    if not len(numbers := read_retired(run.store, contents.retirements).standing(start, contents.numbered)):
        return []
    sample = np.sort(numbers[uniform(numbers, run.settings.seed + DRIFT_SALT).argsort()[:SAMPLE_ROWS]])
    (reasons,) = run.each("deciding new rows", partial(_drift, run.store, served, contents), [sample])
    return reasons


def compare(
    run: Run, number: int, served: Version, candidate: Version, contents: Contents, start: int
) -> Gate | None:
    """On experiences from `start` on. Each is asked with its fold and fold 0 hidden, in both versions."""
    folds = min(served.nodes.folds, candidate.nodes.folds)
    names = [[part.name for part in version.schema.parts] for version in (served, candidate)]
    if folds < 3 or start == contents.numbered or names[0] != names[1]:
        return None
    plain = _plain(run, candidate)
    asked = draw(run, plain, _shares(plain, contents.numbered - start, folds), GATE_SALT, start=start)
    if not len(asked := asked[asked.experiences[: 2 * SAMPLE_ROWS].argsort()]):
        return None
    try:
        (theirs,) = run.each("reading new rows", partial(_as_served, run.store, served, contents), [asked])
        before = _marks(run, served, theirs)
    except (DamagedError, InputError) as error:
        run.progress.note(f"Version {number} cannot be compared with the new one. {error}")
        return None
    after = _marks(run, candidate, asked)
    return Gate(
        number, len(asked), float(before.mean()), float(after.mean()), Gain.of(after - before, asked.units)
    )


def _shares(plain: Situations, new: int, folds: int) -> Floats:
    """Of the new experiences in each fold. Each fold that is asked costs a search, or a field, of its own."""
    labelled, shares = np.array(plain.nodes.labelled), np.zeros(plain.nodes.folds)
    if plain.schema.time is not None:  # only the latest rows can be asked without their future
        shares[REPORT_FOLD] = SAMPLE_ROWS / max(1, min(new, labelled[REPORT_FOLD]))
        return shares
    expected = (new * labelled / plain.nodes.experiences)[:folds].cumsum()
    used = min(folds, int(expected.searchsorted(SAMPLE_ROWS)) + 1)
    shares[:used] = SAMPLE_ROWS / max(1, expected[used - 1])
    return shares


def _plain(run: Run, version: Version) -> Situations:
    return Situations(run.store, version.schema, version.plain_nodes)


def _marks(run: Run, version: Version, asked: Sample) -> Floats:
    evaluation, taken = version.evaluation, find_actions(run, _plain(run, version), UNREPORTED)[0]
    examiner = Examiner(run.store, version, taken, evaluation.whole_actions, evaluation.choice.fallback)
    trial = Trial(run, examiner, asked)
    trial.mark(evaluation.choice.rounds[-1:])
    return trial.marks[evaluation.choice.rounds[-1]]


def _as_served(store: Store, served: Version, contents: Contents, asked: Sample) -> Sample:
    encoded, labels = _read(store, served, contents, asked.experiences)
    return replace(asked, points=encoded.points, actions=labels.actions)


def _drift(store: Store, served: Version, contents: Contents, sample: Ints) -> list[str]:
    encoded, labels = _read(store, served, contents, sample)
    decider = Decider(store, served, served.evaluation, served.serving, keep=False)
    unit: Ints = units(sample, labels.ids, labels.groups)
    if labels.times is not None:
        unit = labels.times.argsort().argsort() * STRETCHES // len(sample)
    steps = served.evaluation.choice.served_steps
    sums, unfamiliar = score_rows(decider, steps, encoded, labels, unit)
    scores = sums.scores(Objective(served.schema, served.settings.metric), list(steps))
    return list(decision_reasons(len(sample), unfamiliar, served.evaluation.scores, scores))


def _read(store: Store, version: Version, contents: Contents, numbers: Ints) -> tuple[Encoded, Labels]:
    """These experiences, which ascend, as a version encodes them."""
    start, stop, encoder = int(numbers[0]), int(numbers[-1]) + 1, Encoder(version.schema)
    others = Retired(np.setdiff1d(np.arange(start, stop), numbers))
    tables = [table for _, table in read_standing(store, contents.batches, start, stop, others)]
    encoded = [encode_table(encoder, table) for table in tables]
    points = Points.join([each.points for each in encoded])
    labels = Labels.join([encode_labels(encoder, table) for table in tables])
    return Encoded(points, np.concatenate([each.unused for each in encoded])), labels
