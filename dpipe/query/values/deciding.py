"""Decisions by value, as the caller gets them."""

from functools import partial

import numpy as np

from dpipe.query.decision import Alternative, Decision
from dpipe.query.precedents import Precedent, precedents_of
from dpipe.query.served import ALTERNATIVES, Demands, Served
from dpipe.query.values.policy import BY_VALUE, Appraisal, Appraiser
from dpipe.query.voting import Inquiry
from dpipe.space.points import Ints, Points

LISTED_PRECEDENTS = 100


def decide_by_value(
    served: Served, appraiser: Appraiser, inquiry: Inquiry, unused: tuple[str, ...], demands: Demands
) -> Decision:
    [appraisal] = appraiser.appraise(inquiry.points, inquiry.vague)
    actions, ranked = typed_actions(served, appraiser), appraisal.ranked[0].tolist()
    candidates = [
        Alternative(
            dict(zip(served.values, actions[index], strict=True)),
            dict.fromkeys(served.values, float(appraisal.confidence[0, index])),
        )
        for index in ranked
    ]
    accept = demands.accept or (lambda _: True)
    rank = next((rank for rank, each in enumerate(candidates) if accept(dict(each.action))), None)
    chosen = candidates[rank or 0]
    abstained = demands.abstentions(chosen, accepted=rank is not None)
    taken = np.array([ranked[rank or 0]])
    return Decision(
        action=chosen.action | dict.fromkeys(abstained),
        confidence=chosen.confidence,
        version=served.number,
        round=BY_VALUE,
        unfamiliar=bool(appraisal.unfamiliar[0]),
        unused=unused,
        abstained=abstained,
        _load_precedents=partial(_precedents, served, appraiser, inquiry.points, appraisal, taken),
        _load_alternatives=partial(list, candidates[(rank or 0) + (not abstained) :][:ALTERNATIVES]),
        values={
            actions[index] if len(served.values) > 1 else actions[index][0]: float(appraisal.values[0, index])
            for index in ranked
        },
    )


def typed_actions(served: Served, appraiser: Appraiser) -> list[tuple[object, ...]]:
    return [
        tuple(values[code] for values, code in zip(served.values.values(), codes, strict=True))
        for codes in appraiser.function.actions
    ]


def _precedents(
    served: Served, appraiser: Appraiser, point: Points, appraisal: Appraisal, action: Ints
) -> list[Precedent]:
    [experiences], [shares] = appraiser.examples(appraisal.step, action, LISTED_PRECEDENTS)
    found = dict(zip(experiences[experiences >= 0].tolist(), shares[experiences >= 0].tolist(), strict=True))
    return precedents_of(served.experiences, served.decider.panel, point, found) if found else []
