"""Decisions by value, as the caller gets them."""

from functools import partial

import numpy as np

from dpipe.query.decision import Alternative, Decision
from dpipe.query.precedents import Precedent, precedents_of
from dpipe.query.served import ALTERNATIVES, DecideOptions, Served
from dpipe.query.values.policy import BY_VALUE, ActionValues, PolicyDecider
from dpipe.query.voting import Query
from dpipe.space.points import Ints, Points

LISTED_PRECEDENTS = 100


def decide_by_value(
    served: Served,
    policy_decider: PolicyDecider,
    query: Query,
    unused: tuple[str, ...],
    decide_options: DecideOptions,
) -> Decision:
    [action_values] = policy_decider.appraise(query.points, query.vague)
    actions = typed_actions(served, policy_decider)
    ranked = action_values.ranked[0].tolist()
    candidates = [
        Alternative(
            dict(zip(served.values, actions[index], strict=True)),
            dict.fromkeys(served.values, float(action_values.confidence[0, index])),
        )
        for index in ranked
    ]
    accept = decide_options.accept or (lambda _: True)
    rank = next((rank for rank, each in enumerate(candidates) if accept(dict(each.action))), None)
    chosen = candidates[rank or 0]
    abstained = decide_options.abstentions(chosen, accepted=rank is not None)
    taken = np.array([ranked[rank or 0]])
    return Decision(
        action=chosen.action | dict.fromkeys(abstained),
        confidence=chosen.confidence,
        version=served.number,
        round=BY_VALUE,
        unfamiliar=bool(action_values.unfamiliar[0]),
        unused=unused,
        abstained=abstained,
        _load_precedents=partial(_precedents, served, policy_decider, query.points, action_values, taken),
        _load_alternatives=partial(list, candidates[(rank or 0) + (not abstained) :][:ALTERNATIVES]),
        values={
            actions[index] if len(served.values) > 1 else actions[index][0]: float(
                action_values.values[0, index]
            )
            for index in ranked
        },
    )


def typed_actions(served: Served, policy_decider: PolicyDecider) -> list[tuple[object, ...]]:
    return [
        tuple(values[code] for values, code in zip(served.values.values(), codes, strict=True))
        for codes in policy_decider.function.actions
    ]


def _precedents(
    served: Served, policy_decider: PolicyDecider, point: Points, action_values: ActionValues, action: Ints
) -> list[Precedent]:
    [experiences], [shares] = policy_decider.examples(action_values.step, action, LISTED_PRECEDENTS)
    found = dict(zip(experiences[experiences >= 0].tolist(), shares[experiences >= 0].tolist(), strict=True))
    return precedents_of(served.experiences, served.decider.node_index, point, found) if found else []
