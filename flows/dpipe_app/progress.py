"""Progress on standard error: bars on a terminal, plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table

from dpipe.progress import Progress
from dpipe.space.features.registry import describe_feature
from dpipe.space.parts.kinds import describe_part
from dpipe.space.schema import Schema

LOG_SECONDS = 10
LISTED_FEATURES = 60


def plain_console() -> Console:
    """Return a console that prints users' text unchanged: no markup, no emoji and, in a log, no wrapping."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000
        console.soft_wrap = True
    return console


class Lines(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._last_line = time.monotonic()

    def advance(self, step: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._last_line >= LOG_SECONDS:
            self._print(f"  {step}: {done:,}" + (f" of {total:,}" if total else ""))

    def note(self, message: str) -> None:
        self._print(f"Note: {message}")

    def finished(self, stage: str, seconds: float) -> None:
        self._print(f"{stage}: done in {seconds:.1f} s")

    def found(self, schema: Schema) -> None:
        rows = [(part.name, "action", describe_part(part)) for part in schema.parts]
        rows += [
            (feature.name, "feature", describe_feature(feature))
            for feature in schema.features[:LISTED_FEATURES]
        ]
        if unlisted := len(schema.features[LISTED_FEATURES:]):
            rows.append(("...", "feature", f"{unlisted:,} more; see `dpipe info --json`"))
        roles = {"id": schema.id, "group": schema.group, "time": schema.time}
        roles |= vars(schema.episodes) if schema.episodes else {}
        rows += [(name, role, "") for role, name in roles.items() if name is not None]
        rows += [(name, "left out", reason) for name, reason in schema.ignored.items()]
        table = Table("Column", "Role", "Found", box=None)
        for row in rows:
            table.add_row(*row)
        with self._console.capture() as captured:
            self._console.print(table)
        self._console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))

    def _print(self, line: str) -> None:
        self._console.print(line)
        self._last_line = time.monotonic()


class Bars(Lines):
    """Shows a bar for the current step, below the printed lines."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        label = bars.TextColumn("{task.description}", markup=False)
        columns = (
            bars.SpinnerColumn(),
            label,
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
        )
        self.display = bars.Progress(*columns, console=console, transient=True)
        self._steps: dict[str, bars.TaskID] = {}

    def advance(self, step: str, done: int, total: int | None) -> None:
        if step not in self._steps:
            self._clear()
            self._steps[step] = self.display.add_task(step, total=total)
            self.display.start()
        self.display.update(self._steps[step], completed=done, total=total)

    def finished(self, stage: str, seconds: float) -> None:
        self._clear()
        super().finished(stage, seconds)

    def found(self, schema: Schema) -> None:
        self.display.stop()
        super().found(schema)

    def _clear(self) -> None:
        while self._steps:
            self.display.remove_task(self._steps.popitem()[1])


class Several(Progress):
    def __init__(self, *listeners: Progress) -> None:
        self._listeners = listeners

    def advance(self, step: str, done: int, total: int | None) -> None:
        for listener in self._listeners:
            listener.advance(step, done, total)

    def note(self, message: str) -> None:
        for listener in self._listeners:
            listener.note(message)

    def found(self, schema: Schema) -> None:
        for listener in self._listeners:
            listener.found(schema)

    def finished(self, stage: str, seconds: float) -> None:
        for listener in self._listeners:
            listener.finished(stage, seconds)


@contextmanager
def show_progress(*others: Progress) -> Iterator[Progress]:
    console = plain_console()
    if not console.is_terminal:
        yield Several(Lines(console), *others)
        return
    progress = Bars(console)
    try:
        yield Several(progress, *others)
    finally:
        progress.display.stop()
