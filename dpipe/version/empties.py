"""Situations with empty features, which are matched on the features that they give.

The exception is a feature whose being empty says something about the action. There empty matches empty.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dpipe.space.encoder import REACH, Encoder
from dpipe.space.points import NO_NODE, UNSEEN, Floats, Mask, Points
from dpipe.space.schema import Schema
from dpipe.version.node_index import NodeIndex

# So many of the nearest stored situations each lend their values to the features that are left out.
DONORS = 8
TILE_ROWS = 1024
# A feature is often empty beyond this share of the experiences, or beyond this many.
OFTEN_SHARE = 0.01
OFTEN_CELLS = 20


def often_empty(schema: Schema, experiences: int) -> tuple[str, ...]:
    most = min(OFTEN_SHARE * experiences, OFTEN_CELLS)
    return tuple(feature.name for feature in schema.features if feature.empty > most)


def stored_empties(encoder: Encoder, points: Points) -> Mask:
    """Stored point × the schema's features: where it has what stands in for an empty cell."""
    stand_ins = encoder.scale(np.full((1, len(encoder.scaled)), np.nan))[0]
    marks = [stop - 1 for _, stop in encoder.vector_columns]
    empty = np.hstack(
        [
            points.numbers[:, : len(encoder.scaled)] == stand_ins,
            points.numbers[:, marks] > 0,
            points.codes == [words.empty for words in encoder.words],
        ]
    )
    empty &= [feature.empty > 0 for feature in encoder.features]
    columns = {feature.name: column for column, feature in enumerate(encoder.features)}
    return empty[:, [columns[feature.name] for feature in encoder.schema.features]]


def without_unused(encoder: Encoder, points: Points, unused: Mask, empty_as_value: Collection[str]) -> Points:
    """Plain points, which leave out their `unused` features. That mask is in the schema's order."""
    if not unused.any():
        return points
    places = {feature.name: place for place, feature in enumerate(encoder.schema.features)}
    left_out = unused[:, [places[feature.name] for feature in encoder.features]].repeat(
        encoder.widths, axis=1
    )
    is_value = np.array([feature.name in empty_as_value for feature in encoder.features]).repeat(
        encoder.widths
    )
    width = encoder.numbers
    left_out[:, :width] &= ~is_value[:width] | (np.abs(points.numbers) >= REACH)
    # An unseen word is equally far from every stored one, which tells that the situation is new.
    left_out[:, width:] &= ~is_value[width:] & (points.codes != UNSEEN)
    return replace(points, left_out=left_out) if left_out.any() else points


def completions(node_index: NodeIndex, points: Points) -> Points:
    """Each plain point `DONORS` times over, filled in from the stored situations nearest in what it gives."""
    assert points.left_out is not None
    plain = node_index.situations["euclidean"]
    distance = node_index.geometry.learned.distance
    # An angle cannot be measured before the point is whole.
    is_plain = distance.is_plain or bool(distance.cosine)
    if is_plain:
        nodes = node_index.nearest("euclidean", None, points, DONORS)[0]
    else:
        nodes = node_index.nearest("weighted", None, distance(points), DONORS)[0]
    nodes = np.where(nodes == NO_NODE, nodes[:, :1].clip(min=0), nodes).ravel()
    if not is_plain:
        nodes = node_index.plain_nodes.take(node_index.situations["weighted"].firsts.take(nodes))
    donors = plain.take(nodes)
    own = points[np.arange(len(points)).repeat(DONORS)]
    numbers, words = own.left_out_of_each
    return Points(np.where(numbers, donors.numbers, own.numbers), np.where(words, donors.codes, own.codes))


def guide_chances(node_index: NodeIndex, points: Points) -> Floats:
    """The guide needs every feature, so for a point that leaves some out it averages over completions."""
    if points.left_out is None or not points.left_out.any():
        return node_index.placer.chances(points, node_index.fold)
    is_partial = np.asarray(points.left_out.any(axis=1))
    chances = np.empty((len(points), len(node_index.guided)), np.float32)
    chances[~is_partial] = node_index.placer.chances(points[~is_partial], node_index.fold)
    partial = np.flatnonzero(is_partial)
    for rows in np.array_split(partial, -(-len(partial) // TILE_ROWS)):
        each = node_index.placer.chances(completions(node_index, points[rows]), node_index.fold)
        chances[rows] = each.reshape(len(rows), DONORS, -1).mean(axis=1, dtype=np.float64)
    return chances


def with_likely_numbers(node_index: NodeIndex, points: Points) -> Points:
    """The same points, with their donors' mean for each number that is left out. A length needs them all."""
    if points.left_out is None or not len(rows := np.flatnonzero(points.left_out.any(axis=1))):
        return points
    likely = completions(node_index, points[rows]).numbers.reshape(len(rows), DONORS, -1).mean(axis=1)
    numbers = points.numbers.copy()
    numbers[rows] = np.where(points[rows].left_out_of_each[0], likely, numbers[rows])
    return replace(points, numbers=numbers)
