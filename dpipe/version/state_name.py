"""A decision's `state`: the text that names a version, and the place in the log at which it decided."""

import re
from dataclasses import dataclass
from typing import Self

from dpipe.errors import InputError
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.state import State

PATTERN = re.compile(r"v([1-9]\d{0,8})-e([1-9]\d{0,11})-([0-9a-f]+)(-fitted)?")


@dataclass(frozen=True)
class StateName:
    """Users keep these texts, so their form may not change."""

    version: int
    entries: int
    # The random part of the name of the version's record, which tells one store from another.
    fit: str
    # Whether the rows that were added and withdrawn since the fit were ignored.
    as_fitted: bool

    @classmethod
    def of(cls, state: State, version: int, contents: Contents) -> Self:
        as_fitted = version != state.served or contents != state.contents
        return cls(version, state.entries, _fit_of(state, version), as_fitted)

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (isinstance(text, str) and (match := PATTERN.fullmatch(text.strip()))):
            raise InputError(
                f"{text!r} is not a state. Give a decision's `state`, which looks like v1-e3-9f3a1c2b."
            )
        return cls(int(match[1]), int(match[2]), match[3], bool(match[4]))

    def __str__(self) -> str:
        return f"v{self.version}-e{self.entries}-{self.fit}{'-fitted' if self.as_fitted else ''}"

    def is_in(self, latest: State) -> bool:
        return (
            self.entries <= latest.entries
            and self.version <= len(latest.versions)
            and self.fit == _fit_of(latest, self.version)
        )


def _fit_of(state: State, version: int) -> str:
    return state.versions[version - 1].published.record.removesuffix(".json").rpartition("-")[2]
