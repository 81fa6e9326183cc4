"""A fitted schema, with the words and actions that have come since. Every earlier code stays what it was."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dpipe.ingest.columns import plain, values_of
from dpipe.space.features.feature import Feature
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import UNSEEN, Ints
from dpipe.space.schema import Part, Schema
from dpipe.space.values import as_word, restore, spell
from dpipe.space.vocabulary import EMPTY_WORD, UNSEEN_ACTION, ActionCodes, WordCodes, action_key


def extended(schema: Schema, table: pa.RecordBatch, tables: Ints) -> Schema:
    """`tables` numbers the table that each row came in. New words get their codes table by table."""

    def distinct(name: str) -> tuple[list[object], list[int]]:
        if name not in table.column_names:
            return [], []
        encoded = plain(table.column(name)).dictionary_encode(null_encoding="encode")
        firsts = np.unique(encoded.indices.to_numpy(), return_index=True)[1]
        return values_of(encoded.dictionary), tables[firsts].tolist()

    return replace(
        schema,
        features=tuple(with_words(f, *distinct(f.name)) if f.is_coded else f for f in schema.features),
        parts=tuple(
            part if kind_of_part(part).holds_numbers else _with_values(part, *distinct(part.name))
            for part in schema.parts
        ),
    )


def with_words(feature: Feature, cells: Sequence[object], tables: Sequence[int] = ()) -> Feature:
    codes = WordCodes(feature)
    new = dict[str, tuple[int, str, str]]()
    for word, table in zip(map(as_word, cells), tables or [0] * len(cells), strict=True):
        if (code := codes.find(word)) == UNSEEN:
            new.setdefault(key := codes.key(word), (table, key, word))
        elif code == EMPTY_WORD and codes.empty == EMPTY_WORD:
            new.setdefault("", (table, "", ""))
    return replace(feature, later_words=feature.later_words + tuple(w for *_, w in sorted(new.values())))


def _with_values(part: Part, cells: Sequence[object], tables: Sequence[int]) -> Part:
    codes = ActionCodes(part)
    is_text = part.value_type == "text"
    found = dict[str, tuple[int, str, str]]()
    for text, table in zip(map(spell if is_text else as_word, cells), tables, strict=True):
        if codes.find(text) == UNSEEN_ACTION:
            found.setdefault(
                key := text if part.exact else action_key(text, is_flag=False), (table, key, text)
            )
    new = tuple(text for *_, text in sorted(found.values()))
    fits = is_text or all(_is_of_type(text, part) for text in new)
    return replace(part, values=part.values + new, value_type=part.value_type if fits else "text")


def _is_of_type(text: str, part: Part) -> bool:
    try:
        return as_word(restore(text, part.value_type)) == text
    except ValueError:
        return False
