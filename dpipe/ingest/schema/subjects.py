"""A column that names who or what several rows are about, so that holding out single rows would flatter."""

import re
from dataclasses import dataclass

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_runs
from dpipe.ingest.columns import column_or_empty, hash_words
from dpipe.ingest.encode import encode_labels, encode_table
from dpipe.messages import quoted
from dpipe.rounds.votes import Values
from dpipe.space.cells import sketch
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Points
from dpipe.space.schema import Roles, Schema
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.store import Store

SAMPLE_CELLS = 4 << 20
MOST_ROWS = 1 << 16
LEAST_ROWS = 1 << 12
SAMPLE_RUNS = 16
COMPARED_SUBJECTS = 150
COMPARED_ROWS = 10
# Agreement within subjects must be so many standard errors above chance.
CERTAINTY = 4.0

PEOPLE = "patient|subject|participant|person|respondent|customer|client|user|student|employee|speaker|member"
CATEGORIES = "type|category|class|kind|status|source|code|reason|disposition|diagnosis"


@dataclass(frozen=True)
class Evidence:
    """What it takes to call a column's values subjects. The less its name says, the more."""

    subjects: int  # as many, if they were all of one size
    agreement: float  # of a subject's actions: Cohen's κ
    likeness: float = 0.0  # how often a row's nearest neighbour in the other features has its subject
    most_rows: float = np.inf  # for a subject, on average


def require_group(store: Store, contents: Contents, schema: Schema, roles: Roles) -> None:
    """Refuse a fit that would ask about a subject's row with the subject's other rows in sight."""
    if roles.no_group or schema.group or schema.time or schema.episodes:
        return
    if not (needed := _candidates(schema, contents)):
        return
    encoder = Encoder(schema.without_encoders())
    rows = min(MOST_ROWS, max(LEAST_ROWS, SAMPLE_CELLS // len(contents.batches[0].columns)))
    pieces = []
    codes = []
    hashes = []
    for piece in read_runs(store, contents, SAMPLE_RUNS, rows // SAMPLE_RUNS):
        pieces.append(encode_table(encoder, piece).points)
        codes.append(encode_labels(encoder, piece).actions)
        hashes.append([hash_words(column_or_empty(piece, name)) for name in needed])
    if not pieces:
        return
    points = Points.join(pieces)
    actions = Values.of(schema).of_actions(np.concatenate(codes))
    for (name, evidence), values in zip(needed.items(), np.hstack(hashes), strict=True):
        if _are_subjects(evidence, values, actions) and (
            not evidence.likeness or _likeness(encoder, name, points, values) >= evidence.likeness
        ):
            typed = name if name.isidentifier() else quoted(name)
            raise InputError(
                f"Rows with the same {name!r} tend to have the same action, so a score on single held-out "
                f"rows would be too high for a new {name!r}. If new situations will have new values of "
                f"{name!r}, give --group {typed}. If they will have the stored ones, give --no-group "
                "(no_group=True in Python)."
            )


def _candidates(schema: Schema, contents: Contents) -> dict[str, Evidence]:
    found = {}
    for feature in schema.features:
        if feature.kind in ("number", "word") and (least := _subjects_by_name(feature.name)):
            found[feature.name] = Evidence(least, agreement=0.1)
        elif feature.kind in ("number", "word") and _is_serial_number(feature.name):
            found[feature.name] = Evidence(30, agreement=0.5, most_rows=30)
        elif len(feature.words) >= 30 and len(schema.features) > 3 and not _is_category(feature.name):
            found[feature.name] = Evidence(30, agreement=0.5, likeness=0.8, most_rows=30)
    for name in schema.ignored:
        # Only the other features can give away a subject whose column is left out.
        if (least := _subjects_by_name(name)) and all(name in batch.columns for batch in contents.batches):
            found[name] = Evidence(least, agreement=0.1, likeness=0.3)
    return dict(sorted(found.items(), key=lambda item: (item[1].likeness, item[1].subjects, item[0])))


def _words_of(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_category(name: str) -> bool:
    return re.search(rf"\b({CATEGORIES})\b", _words_of(name)) is not None


def _is_serial_number(name: str) -> bool:
    return re.search(r" (no|nr|num|number)$", _words_of(name)) is not None and not _is_category(name)


def _subjects_by_name(name: str) -> int:
    """How many values a column of this name needs to be one of subjects; 0 if the name says nothing."""
    words = _words_of(name)
    if re.fullmatch(rf"({PEOPLE}) ?(id|nbr|nr|no|num|number|code|key|name)|id ({PEOPLE})", words):
        return 6
    is_id = re.search(r"\b(id|nbr|uuid|guid|mrn)$", words) and not _is_category(name)
    return 20 if is_id or re.fullmatch(PEOPLE, words) else 0


def _are_subjects(evidence: Evidence, values: Hashes, actions: Ints) -> bool:
    is_named = values != 0
    _, subjects, sizes = np.unique(values[is_named], return_inverse=True, return_counts=True)
    if not len(sizes) or sizes.mean() > evidence.most_rows:
        return False
    if sizes.sum() ** 2 < evidence.subjects * np.square(sizes).sum():
        return False
    return any(
        _agree(subjects[part >= 0], part[part >= 0], evidence.agreement) for part in actions[is_named].T
    )


def _agree(subjects: Ints, actions: Ints, least: float) -> bool:
    """Whether two rows of one subject share their action more often than any two rows do."""
    repeats = len(subjects) - len(np.unique(subjects))
    if not repeats:
        return False
    chance = _pairs(actions) / (len(actions) * (len(actions) - 1))
    excess = _pairs(subjects.astype(np.int64) << 32 | actions) / _pairs(subjects) - chance
    return bool(excess > max(least * (1 - chance), CERTAINTY * np.sqrt(chance * (1 - chance) / repeats)))


def _pairs(keys: Ints) -> float:
    counts = np.unique(keys, return_counts=True)[1]
    return float(counts @ (counts - 1))


def _likeness(encoder: Encoder, name: str, points: Points, values: Hashes) -> float:
    distinct, sizes = np.unique(values[values != 0], return_counts=True)
    subjects = distinct[sizes > 1][:COMPARED_SUBJECTS]
    rows = np.concatenate([np.flatnonzero(values == subject)[:COMPARED_ROWS] for subject in subjects])
    if not points.width:
        return 0.0
    compared = points[rows]
    shown = np.array([feature.name != name for feature in encoder.features], bool).repeat(encoder.widths)
    numbers = compared.numbers * shown[: encoder.numbers]
    codes = compared.codes * shown[encoder.numbers :]
    vectors = sketch(Points(numbers, codes), encoder.word_counts).astype(np.float64)
    squared = np.square(vectors).sum(axis=1) - 2 * vectors @ vectors.T
    np.fill_diagonal(squared, np.inf)
    # Equally near rows count alike, so that the rows' order plays no part.
    is_nearest = squared <= squared.min(axis=1, keepdims=True) + 1e-9
    shares = (is_nearest & (values[rows] == values[rows, None])).sum(axis=1) / is_nearest.sum(axis=1)
    return float(shares.mean())
