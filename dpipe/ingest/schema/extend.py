"""A fitted schema, with the words and actions that have come since. Every earlier code stays what it was."""

from dataclasses import replace

import pyarrow as pa

from dpipe.ingest.columns import plain, values_of
from dpipe.space.features.feature import Feature
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import UNSEEN
from dpipe.space.schema import Part, Schema
from dpipe.space.values import as_word, restore, spell
from dpipe.space.vocabulary import EMPTY_WORD, UNSEEN_ACTION, ActionCodes, WordCodes, action_key


def extended(schema: Schema, table: pa.RecordBatch) -> Schema:
    def distinct(name: str) -> list[object]:
        return values_of(plain(table.column(name)).unique()) if name in table.column_names else []

    return replace(
        schema,
        features=tuple(with_words(f, distinct(f.name)) if f.is_coded else f for f in schema.features),
        parts=tuple(
            part if kind_of_part(part).holds_numbers else _with_values(part, distinct(part.name))
            for part in schema.parts
        ),
    )


def with_words(feature: Feature, cells: list[object] | tuple[str, ...]) -> Feature:
    codes = WordCodes(feature)
    new = dict[str, str]()
    for word in map(as_word, cells):
        if (code := codes.find(word)) == UNSEEN:
            new.setdefault(codes.key(word), word)
        elif code == EMPTY_WORD and codes.empty == EMPTY_WORD:
            new[""] = ""
    return replace(feature, later_words=feature.later_words + tuple(new[key] for key in sorted(new)))


def _with_values(part: Part, cells: list[object]) -> Part:
    codes = ActionCodes(part)
    is_text = part.value_type == "text"
    found = dict[str, str]()
    for text in map(spell if is_text else as_word, cells):
        if codes.find(text) == UNSEEN_ACTION:
            found.setdefault(text if part.exact else action_key(text, is_flag=False), text)
    new = tuple(found[key] for key in sorted(found))
    fits = is_text or all(_is_of_type(text, part) for text in new)
    return replace(part, values=part.values + new, value_type=part.value_type if fits else "text")


def _is_of_type(text: str, part: Part) -> bool:
    try:
        return as_word(restore(text, part.value_type)) == text
    except ValueError:
        return False
