"""The names that dpipe gives its files. Any other file in a store is the user's, and is left alone."""

import re

DESCRIPTION = "zarr.json"
TABLE_LIST = "tables.json"
# Ends the name of an empty file which marks a write as unfinished.
PENDING = ".pending"

_FRESH = "[0-9a-f]{8}"
_STAGE = f"stages/[a-z_]+-[0-9a-f]{{16}}-{_FRESH}"
_DRAFT = f"batches/(?:batch|retired|edition|successions)-{_FRESH}"
_OF_ARRAY = r"(?:[^/]+/)*(?:zarr\.json|c(?:\.\d+)+)"
_OWNED = [
    re.compile(rf"({_DRAFT})/(?:{_OF_ARRAY}|tables\.json|profiles(?:-[0-9a-f]{{16}})?\.json)"),
    re.compile(f"({_DRAFT}){re.escape(PENDING)}"),
    re.compile(rf"({_STAGE})(?:/{_OF_ARRAY}|\.json)"),
    re.compile(rf"(versions/fit-{_FRESH}\.json)"),
    re.compile(rf"(reports/fit-{_FRESH}\.html)"),
]


def owner_of(key: str) -> str | None:
    """The batch, retirement, stage, version or report that a file is part of, if dpipe has named it."""
    if is_index(key):
        return key.replace("indexes/", "batches/").rpartition("-")[0]
    return next((match[1] for pattern in _OWNED if (match := pattern.fullmatch(key))), None)


def is_draft_name(key: str) -> bool:
    return re.fullmatch(_DRAFT, key) is not None


def is_index(key: str) -> bool:
    return re.fullmatch(f"indexes/batch-{_FRESH}-[0-9a-f]{{16}}", key) is not None


def is_half_written(name: str) -> bool:
    """Tell whether a name is that of a hidden file which a killed writer has left."""
    return re.fullmatch(rf"\.(.+\.json|.+\.html|.+\.parquet|batch-.+)\.{_FRESH}", name) is not None


def is_of_array(key: str) -> bool:
    return re.fullmatch(_OF_ARRAY, key) is not None
