"""A fitted schema, with the words and actions that have come since. Every earlier code stays what it was."""

from dataclasses import replace

import pyarrow as pa

from dpipe.ingest.columns import plain, values_of
from dpipe.space.encoder import action_codes
from dpipe.space.schema import Feature, Part, Schema
from dpipe.space.values import as_word, restore, spell


def extended(schema: Schema, table: pa.RecordBatch) -> Schema:
    def distinct(name: str) -> list[object]:
        return values_of(plain(table.column(name)).unique()) if name in table.column_names else []

    return replace(
        schema,
        features=tuple(with_words(f, distinct(f.name)) if f.kind == "word" else f for f in schema.features),
        parts=tuple(_with_values(part, distinct(part.name)) for part in schema.parts),
    )


def with_words(feature: Feature, cells: list[object] | tuple[str, ...]) -> Feature:
    known = {*feature.words, *feature.later_words}
    new = tuple(word for word in dict.fromkeys(map(as_word, cells)) if word not in known)
    return replace(feature, later_words=feature.later_words + new)


def _with_values(part: Part, cells: list[object]) -> Part:
    known, is_text = action_codes(part.values), part.value_type == "text"
    spellings = dict.fromkeys(map(spell if is_text else as_word, cells))
    new = tuple(text for text in spellings if text and text not in known and as_word(text) not in known)
    fits = is_text or all(_is_of_type(text, part) for text in new)
    return replace(part, values=part.values + new, value_type=part.value_type if fits else "text")


def _is_of_type(text: str, part: Part) -> bool:
    try:
        return as_word(restore(text, part.value_type)) == text
    except ValueError:
        return False
