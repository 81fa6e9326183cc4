"""Erasing from a team's roster, whose schema and encoders were learned from the whole base.

The regions must stay where they are, so the roster is not fitted again. It loses the words and n-grams that
no agent has any longer, and its ranges are rounded.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpipe.ingest.profiles.profile import standing_profiles
from dpipe.ingest.schema.roles import roles_of
from dpipe.query.roster import read_roster
from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.values import as_word, word_key
from dpipe.version.record import read_version
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import with_starts
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import read_state
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import ROSTER, Store, fresh_name


def erase_from_roster(team: Store, agents: Sequence[Store]) -> None:
    """The agents must serve versions that are free of the erased rows."""
    roster = read_roster(team)
    theirs = [
        (agent, each)
        for agent in agents
        for each in read_version(agent, read_state(agent))[1].schema.features
    ]
    words = _standing_words(
        agents, [each.name for each in roster.schema.features if each.words or each.later_words]
    )
    for _, feature in theirs:
        words.get(feature.name, set()).update(feature.words)

    def cleared(feature: Feature) -> Feature:
        if (embedding := feature.embedding) and embedding.encoder and not embedding.model:
            encoders = [
                (agent, each.embedding)
                for agent, each in theirs
                if each.name == feature.name and each.embedding
            ]
            return replace(feature, embedding=_with_their_ngrams(team, roster.regions, embedding, encoders))
        if feature.name in words:
            return _with_words(feature, words[feature.name])
        low, high, *extremes = feature.bounds if feature.aspect else _rounded(feature.bounds)
        return replace(feature, low=low, high=high, extremes=tuple(extremes))

    # Bidding needs no action.
    awaited = (*roster.schema.awaited, *(part.name for part in roster.schema.parts))
    schema = replace(
        roster.schema, features=tuple(map(cleared, roster.schema.features)), parts=(), awaited=awaited
    )
    distance = replace(roster.distance, cosine=tuple(map(_rounded, roster.distance.cosine)))
    team.replace(ROSTER, replace(roster, schema=schema, distance=distance))
    used = {each.embedding.encoder for each in schema.features if each.embedding}
    for name in team.files.names(roster.regions, "encoder-"):
        if (folder := f"{roster.regions}/{name}") not in used:
            team.remove(folder)


def _standing_words(agents: Sequence[Store], columns: Sequence[str]) -> dict[str, set[str]]:
    """An agent's schema would not do, since it leaves out a column that is constant in its region."""
    words: dict[str, set[str]] = {name: {""} for name in columns}
    for agent in agents:
        state = read_state(agent)
        retired = read_retired(agent, state.contents.retirements)
        for batch, start in with_starts(state.contents.batches):
            profiles = standing_profiles(agent, batch, start, retired, roles_of(state))
            for name in words.keys() & profiles.keys():
                words[name].update(profiles[name].words or ())
    return words


def _with_words(feature: Feature, kept: set[str]) -> Feature:
    """Every other word gives way to a placeholder, so that no code changes."""
    keys = {word_key(as_word(word), digits=feature.digits) for word in kept}
    words = [
        word if word_key(word, digits=feature.digits) in keys else f"(erased word {index})"
        for index, word in enumerate(feature.words + feature.later_words)
    ]
    count = len(feature.words)
    return replace(feature, words=tuple(words[:count]), later_words=tuple(words[count:]))


def _rounded(bounds: Sequence[float]) -> tuple[float, ...]:
    """Round each pair of a low and a high bound to three digits of its range."""
    rounded = list[float]()
    for low, high in zip(bounds[::2], bounds[1::2], strict=True):
        decimals = 2 - math.floor(math.log10(high - low or 1))
        rounded += [round(low, decimals), round(high, decimals)]
    return tuple(rounded)


def _with_their_ngrams(
    team: Store, regions: str, embedding: Embedding, encoders: Sequence[tuple[Store, Embedding]]
) -> Embedding:
    arrays = {name: map_chunk(team, f"{embedding.encoder}/{name}") for name in embedding.arrays}
    is_kept = np.zeros(len(arrays["ngrams"]), bool)
    for agent, own in encoders:
        is_kept |= np.isin(arrays["ngrams"], map_chunk(agent, f"{own.encoder}/ngrams"))
    arrays |= {name: arrays[name][is_kept] for name in ("ngrams", "directions")}
    folder = fresh_name(f"{regions}/encoder")
    for name, values in arrays.items():
        write_array(team, f"{folder}/{name}", values, ["entry", "dimension"][: values.ndim])
    team.files.make_durable(folder)
    return replace(embedding, encoder=folder)
