"""Numbering the words of features and the values of parts by how they are used.

The commonest comes first. Words that are equally common are told apart by the numbers in their rows, and then
by the other words there. Spelling comes last, so renaming changes a code only if none of that does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpipe.cluster.run import Run, stream
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import mix
from dpipe.space.order import Cells, parts_by_name
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Part, Schema
from dpipe.space.values import fold
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store

# Numbers are summed as whole multiples of this share of their range, so that the sums are exact.
NUMBER_STEP = 2.0**-12

# From rows' numbers and the ranks of their words so far, to a whole number for each row.
Measure = Callable[[Floats, Ints], Ints]


@dataclass(frozen=True)
class Recoding:
    """For each word feature and then each part that is no amount, by name: the new code of each old one."""

    numbers: int  # how many cells of a row come before its codes
    codes: tuple[Ints, ...]

    def apply(self, cells: Cells) -> Cells:
        recoded = cells.view(np.int32).copy()
        for column, codes in enumerate(self.codes, self.numbers):
            known = recoded[:, column] >= 0
            recoded[known, column] = codes[recoded[known, column]]
        return recoded.view(np.uint32)

    def apply_to(self, schema: Schema) -> Schema:
        coded = Encoder(schema).coded
        features = {
            feature.name: replace(feature, words=_rearranged(feature.words, codes))
            for feature, codes in zip(coded, self.codes, strict=False)
        }
        parts = dict(zip(parts_by_name(schema), self.codes[len(coded) :], strict=False))
        return replace(
            schema,
            features=tuple(features.get(feature.name, feature) for feature in schema.features),
            parts=tuple(
                _recoded_part(part, parts[index]) if index in parts else part
                for index, part in enumerate(schema.parts)
            ),
        )


def find_recoding(run: Run, schema: Schema, blocks: Sequence[str]) -> Recoding:
    """From scratch arrays whose rows begin with the numbers, the words and the parts by name."""
    encoder = Encoder(schema)
    parts = [
        schema.parts[index]
        for index in parts_by_name(schema)
        if not kind_of_part(schema.parts[index]).is_estimated
    ]
    vocabularies = [feature.words for feature in encoder.coded] + [part.values for part in parts]
    # The columns' words are listed end to end. Each column begins with a place for the unknown.
    sizes = [1 + len(words) for words in vocabularies]
    if not sizes:
        return Recoding(0, ())
    starts = np.cumsum([0, *sizes[:-1]])
    ranks = np.arange(len(sizes)).repeat(sizes)
    for measure in (_count, _numbers, _other_words, _other_words):
        task = partial(_sum_by_word, run.store, encoder.numbers, starts, ranks, measure)
        totals = sum(stream(run.client, task, blocks), np.zeros(len(ranks), np.int64))
        ranks = np.unique(np.column_stack([ranks, totals]), axis=0, return_inverse=True)[1].ravel()
        if ranks.max() == len(ranks) - 1:
            break
    codes = [
        _codes(words, own[1:].tolist())
        for words, own in zip(vocabularies, np.split(ranks, starts[1:]), strict=True)
    ]
    for column, part in enumerate(parts, len(encoder.coded)):
        if part.edges:  # bins stay in the order of their edges
            codes[column] = np.arange(len(part.values))
    return Recoding(encoder.numbers, tuple(codes))


def _sum_by_word(store: Store, width: int, starts: Ints, ranks: Ints, measure: Measure, block: str) -> Ints:
    cells = map_chunk(store, block)
    words = starts + 1 + cells[:, width : width + len(starts)].view(np.int32).clip(min=-1)
    amounts = measure(cells[:, :width].view(np.float32), ranks[words])
    totals = np.zeros(len(ranks), np.int64)
    for column in words.T:
        np.add.at(totals, column, amounts)
    return totals


def _count(numbers: Floats, ranks: Ints) -> Ints:
    return np.full(len(numbers), -1)


def _numbers(numbers: Floats, ranks: Ints) -> Ints:
    sums: Ints = (numbers / NUMBER_STEP).round().astype(np.int64) @ np.arange(1, numbers.shape[1] + 1)
    return sums


def _other_words(numbers: Floats, ranks: Ints) -> Ints:
    return mix(mix(ranks).sum(axis=1)).view(np.int64)


def _codes(words: Sequence[str], ranks: Sequence[int]) -> Ints:
    order = sorted(range(len(words)), key=lambda code: (ranks[code], fold(words[code]), words[code]))
    return np.argsort(order)


def _rearranged(words: Sequence[str], codes: Ints) -> tuple[str, ...]:
    return tuple(words[old] for old in codes.argsort().tolist())


def _recoded_part(part: Part, codes: Ints) -> Part:
    costs = tuple((int(codes[right]), int(codes[decided]), cost) for right, decided, cost in part.costs)
    return replace(part, values=_rearranged(part.values, codes), costs=costs)
