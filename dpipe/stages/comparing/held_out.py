"""Asking two versions about the same stored experiences, whose actions are hidden from both."""

from dataclasses import replace

import numpy as np

from dpipe.cluster.run import Run
from dpipe.ingest.blocks import read_with_numbers
from dpipe.ingest.encode import Encoded, Labels, encode_labels, encode_stored
from dpipe.learn.sample import Sample
from dpipe.selection.split import REPORT_FOLD, UNREPORTED
from dpipe.space.encoder import Encoder
from dpipe.space.points import Floats, Ints, Points
from dpipe.stages.evaluate.questions import HeldOutDecider
from dpipe.stages.evaluate.selecting import Comparison
from dpipe.stages.evaluate.whole_actions import find_actions
from dpipe.stages.sampling import draw
from dpipe.version.record import Version
from dpipe.version.situations import Situations
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.store import Store

GATE_SALT = 6


def plain_situations(run: Run, version: Version) -> Situations:
    return Situations(run.store, version.schema, version.plain_nodes)


def reported_rows(run: Run, version: Version, share: float) -> Sample:
    """A share of fold 0, in the order added. Two versions draw the same of the rows that both report on."""
    shares = np.zeros(version.nodes.folds)
    shares[REPORT_FOLD] = share
    drawn = draw(run, plain_situations(run, version), shares, GATE_SALT)
    return drawn[drawn.experiences.argsort()]


def decide_hidden(run: Run, version: Version, asked: Sample) -> tuple[Ints, Floats]:
    """The served round's decisions and each row's score, with its fold and fold 0 hidden."""
    evaluation = version.evaluated
    taken = find_actions(run, plain_situations(run, version), UNREPORTED)[0]
    decider = HeldOutDecider(
        run.store,
        version,
        taken,
        evaluation.whole_actions,
        evaluation.choice.fallback,
        version.empty_as_value,
    )
    served = evaluation.choice.rounds[-1]
    comparison = Comparison(run, decider, asked)
    comparison.score([served])
    return comparison.predicted[served], comparison.row_scores[served]


def as_encoded_by(store: Store, version: Version, contents: Contents, asked: Sample) -> Sample:
    encoded, labels = read_encoded_by(store, version, contents, asked.experiences)
    return replace(asked, points=encoded.points, actions=labels.actions)


def read_encoded_by(
    store: Store, version: Version, contents: Contents, numbers: Ints
) -> tuple[Encoded, Labels]:
    """These experiences, which ascend, as a version encodes them."""
    encoder = Encoder(version.schema, store)
    pieces = list(read_with_numbers(store, contents.batches, numbers))
    encoded = [encode_stored(encoder, contents.batches, *piece) for piece in pieces]
    points = Points.join([each.points for each in encoded])
    labels = Labels.join([encode_labels(encoder, table) for _, table in pieces])
    return Encoded(points, np.concatenate([each.unused for each in encoded])), labels
