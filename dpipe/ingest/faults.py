"""Naming the faults of all of a table's columns at once, so that one round of corrections is enough."""

from collections.abc import Iterator
from contextlib import contextmanager

from dpipe.errors import InputError

MOST_SHOWN = 50


class Faults:
    """Keeps each `InputError` that is raised under `collecting`, until `raise_any`."""

    def __init__(self) -> None:
        self._found: dict[str, InputError] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._found.setdefault(str(error), error)

    def raise_any(self) -> None:
        faults = list(self._found.values())
        if len(faults) == 1:
            raise faults[0]
        if faults:
            lines = [f"There are {len(faults):,} things to mend."]
            lines += [f"- {fault}" for fault in faults[:MOST_SHOWN]]
            if len(faults) > MOST_SHOWN:
                lines.append(f"- And {len(faults) - MOST_SHOWN:,} more.")
            raise InputError("\n".join(lines))
