"""What a store holds, as the one JSON object that `dpipe info --json` prints."""

import os
from collections.abc import Sequence
from typing import Any, cast

import msgspec

from dpipe.query.roster import ORIGIN
from dpipe.query.serving.deadline import rounds_worth_running
from dpipe.query.serving.policy import POLICY, policy_reader
from dpipe.results import HeldTable, InfoResult
from dpipe.space.encoder import Encoder
from dpipe.version.overlays.backlog import count_waiting, reach_of
from dpipe.version.record import Evaluation, Version, read_version
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.holds import Hold
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store


def describe(location: str | os.PathLike[str], number: int | None = None) -> InfoResult:
    store = Store.open(location)
    state = read_state(store)
    number, version = read_version(store, state, number)
    graph = version.graph
    maps = version.maps
    evaluation = version.evaluation
    scores = evaluation and evaluation.scores
    learned = version.geometry.learned
    rounds = rounds_worth_running(version)
    fitted = state.fitted(number)
    policy = policy_reader().read_summary(store, state, number) if state.attachment(number, POLICY) else None
    since = state.contents.since(fitted)
    held = read_retired(store, tuple(each for each in since if each.held)).numbers
    held_since = int((held >= fitted.numbered).sum())
    described = {
        "store": store.root,
        "version": number,
        "experiences": state.contents.count,
        "added_since": state.contents.numbered - fitted.numbered - held_since,
        "retired_since": state.contents.retired - fitted.retired - held_since,
        "fitted_experiences": version.nodes.experiences,
        "labelled_experiences": sum(version.nodes.labelled),
        "situations": version.nodes.count,
        "features": {feature.name: feature.kind for feature in version.schema.features},
        "action": [part.name for part in version.schema.parts],
        "method": version.settings.method,
        "metric": version.settings.metric,
        "weight": version.schema.weight,
        "kernel": version.settings.kernel,
        "alpha": version.settings.alpha,
        "score": scores and scores.score,
        "euclidean_score": scores and scores.euclidean_score,
        "majority_score": scores and scores.majority_score,
        "held_out": scores,
        "rounds": [str(round) for round in rounds],
        "round_seconds": list(rounds.values()),
        "whole_actions": bool(evaluation and evaluation.whole_actions),
        "distance": {
            "weights": feature_weights(version),
            "ranked": learned.ranked,
            "cosine": bool(learned.distance.cosine),
            "guide": learned.guides and learned.guides.recipes,
            "guide_rows": learned.guides and learned.guides.rows,
            "beta": learned.beta,
        },
        "selection": evaluation and _selection(evaluation),
        "graph": {
            "neighbors": graph.neighbors,
            "shards": len(graph.shards),
            "exact": graph.exact,
            "recall": graph.recall,
        },
        "epsilons": [spectrum.epsilon for spectrum in maps.spectra],
        "levels": maps.levels,
        "spectra": [
            {"epsilon": s.epsilon, "coordinates": len(s.eigenvalues), "dropped": s.dropped}
            | {"components": s.components, "residual": s.residual, "products": s.products}
            for s in maps.spectra
        ],
        "skipped_epsilons": maps.skipped,
        "maps": f"{store.root}/{maps.folder}",
        "warnings": version.warnings,
        "timings": version.timings,
        "incremental": version.lineage is not None,
        "attached": sorted(state.versions[number - 1].attachments.keys() - {ORIGIN}),
        "policy": policy,
        "versions": list_versions(state),
        "waiting": count_waiting(
            store, state.contents, reach_of(store, state, version.schema, fitted.numbered)
        ),
        "held_back": list_held(store, state.contents, state.held),
        "parts": {part.name: part.kind for part in version.schema.parts},
        "awaited": version.schema.awaited,
        "erasing": state.erasure is not None,
    }
    return cast(InfoResult, as_json(described))


def _selection(evaluation: Evaluation) -> dict[str, Any]:
    choice = evaluation.choice
    return {
        "rows": choice.rows,
        "diffusion_used": choice.rounds[-1].diffuses,
        "candidates": choice.candidates,
        "steps": {name: str(round) for name, round in choice.steps.items()},
        "peak": choice.peak and str(choice.peak),
        "tau": choice.tau,
        "warnings": evaluation.warnings,
        "chosen": choice.rounds[-1].definition.title,
        "guide_helps": bool(choice.rounds[-1].trust),
    }


def list_held(store: Store, contents: Contents, holds: Sequence[Hold]) -> list[HeldTable]:
    names = {table.folder: table.name for table in tables_of(store, contents.batches if holds else ())}
    return [{"table": names[hold.table], "rows": hold.rows.count, "reason": hold.reason} for hold in holds]


def list_versions(state: State) -> list[dict[str, Any]]:
    listed = []
    for number, (numbered, retired) in enumerate(state.extents(), 1):
        listing = state.versions[number - 1]
        published = listing.published
        states = {
            "served": number == state.served,
            "pruned": listing.pruned,
            "rejected": published.rejected and not listing.was_served,
            "kept": True,
        }
        listed.append(
            {
                "version": number,
                "time": listing.time,
                "state": next(name for name, applies in states.items() if applies),
                "incremental": published.incremental,
                "experiences": numbered - retired,
                "score": published.score,
                "labelled": published.labelled,
                "interval": published.interval,
            }
        )
    return listed


def feature_weights(version: Version) -> dict[str, float]:
    weights = Encoder(version.schema).by_feature(version.geometry.learned.distance.weights)
    return dict(sorted(weights.items(), key=lambda pair: -pair[1]))


def as_json(record: object) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(record), type=dict[str, Any])
