"""Reasons to fit afresh, rather than insert the new experiences into the served version."""

from collections.abc import Iterator

from dpipe.messages import listed
from dpipe.selection.scores import Scores
from dpipe.space.features.feature import Feature
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.schema import Schema
from dpipe.space.values import fold
from dpipe.space.vocabulary import ActionCodes

# Of the last full fit's experiences, and of a feature's range.
MOST_GROWTH = 0.25
MOST_STRETCH = 0.2
# At most a hundredth of the held-out rows were unfamiliar.
MOST_UNFAMILIAR = 0.1
LEAST_UNFAMILIAR_ROWS = 5
LEAST_FALL = 0.02
CHANGED_COLUMNS = "the columns have changed their kinds or roles"


def growth_reasons(experiences: int, changed: int, labelled: int, labelled_now: int) -> Iterator[str]:
    """`experiences` and `labelled` are those of the last full fit."""
    if changed > MOST_GROWTH * experiences:
        yield f"growth: {changed:,} experiences have come since the last full fit, of {experiences:,}"
    elif abs(labelled_now - labelled) > MOST_GROWTH * labelled:
        yield f"growth: {labelled_now:,} actions are known, against {labelled:,} at the last full fit"


def schema_reasons(fitted: Schema, found: Schema) -> Iterator[str]:
    if found.parts and not fitted.parts:
        yield "the first actions have come, together with new situations"
    elif _parts(fitted) != _parts(found) or _columns(fitted) != _columns(found):
        yield CHANGED_COLUMNS
    elif fitted.fixed_folds != found.fixed_folds:
        yield "`dpipe suggest` has set a test set apart"
    else:
        yield from situation_reasons(fitted, found)
        yield from new_actions(fitted, found)


def situation_reasons(fitted: Schema, found: Schema) -> Iterator[str]:
    """Those that lie outside the action."""
    if _columns(fitted) != _columns(found):
        yield CHANGED_COLUMNS
    elif stretched := [
        old.name for old, new in zip(fitted.features, found.features, strict=True) if _moved(old, new)
    ]:
        yield f"drift: the range of {listed(stretched)} has changed"


def new_actions(fitted: Schema, found: Schema) -> Iterator[str]:
    for old, new in zip(fitted.parts, found.parts, strict=True):
        known = ActionCodes(old)
        values = [value for value in new.values if known.find(value) < 0]
        if values and not kind_of_part(new).is_estimated:
            yield f"{old.name!r} has the new action {listed(values)}"


def decision_reasons(
    rows: int, unfamiliar: int, held_out: Scores | None, new: Scores | None
) -> Iterator[str]:
    """From the served version's decisions on a sample of the new rows."""
    if unfamiliar >= LEAST_UNFAMILIAR_ROWS and unfamiliar > MOST_UNFAMILIAR * rows:
        yield f"drift: {unfamiliar / rows:.0%} of the new situations are unfamiliar"
    if (
        held_out
        and new
        and new.interval[1] < held_out.interval[0]
        and new.score < held_out.score - LEAST_FALL
    ):
        yield f"drift: the score on new rows has fallen from {held_out.score:.1%} to {new.score:.1%}"


def _columns(schema: Schema) -> object:
    features = [
        (f.name, f.kind, f.weight, f.kind == "ordered" and [*map(fold, f.words)])
        + ((f.embedding.model, len(f.embedding.centre)) if f.embedding else ())
        for f in schema.features
    ]
    return features, schema.id, schema.group, schema.time, schema.weight


def _parts(schema: Schema) -> object:
    return [(part.name, part.kind, part.weight) for part in schema.parts]


def _moved(old: Feature, new: Feature) -> bool:
    if old.embedding and new.embedding:
        return abs(new.embedding.scale / old.embedding.scale - 1) > MOST_STRETCH
    return abs(new.low - old.low) + abs(new.high - old.high) > MOST_STRETCH * (old.high - old.low)
