"""A folder that tables are dropped into. Each is added and moved to `taken`, or moved to `rejected`."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from dpipe.errors import InputError
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import add
from dpipe.progress import Progress
from dpipe.settings import Reading

# The names that editors, browsers and copying tools use until a file is whole.
UNFINISHED_PREFIXES = (".", "~$")
UNFINISHED_SUFFIXES = (".tmp", ".part", ".partial", ".filepart", ".crdownload", "~")


@dataclass(frozen=True)
class Intake:
    taken: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)  # the reason for each file
    held_back: dict[str, str] = field(default_factory=dict)  # the reason for each taken file that is held


class _StillWrittenError(Exception):
    pass


def check_inbox(location: str, inbox: str) -> Path:
    folder = Path(inbox).expanduser().resolve()
    if not (inbox and folder.is_dir()):
        raise InputError(f"There is no folder {inbox}. Make it, or check --inbox.")
    if folder == Path(location).expanduser().resolve():
        raise InputError("--inbox is the store itself. Give it a folder of its own.")
    return folder


def take_in(
    location: str, inbox: str, settle: float, progress: Progress, reading: Reading | None = None
) -> Intake:
    """Add the inbox's files, oldest first. After a crash, a file that was already added adds nothing."""
    folder = check_inbox(location, inbox)
    intake = Intake()
    found = {path: seen for path in folder.iterdir() if _may_be_table(path) and (seen := _status_of(path))}
    written = _open_for_writing() if found else set()
    for path in sorted(found, key=lambda path: (found[path].modified, path.name)):
        try:
            if path in written or time.time() - found[path].changed < settle:
                raise _StillWrittenError
            if reason := _add(location, path, found[path], reading, progress):
                intake.held_back[path.name] = reason
            moved = _move(path, folder / "taken")
            seen = found[path]
            if (moved.stat().st_size, moved.stat().st_mtime) != (seen.size, seen.modified):
                _move(moved, folder)  # it was replaced at the last moment
                raise _StillWrittenError
            intake.taken.append(path.name)
        except _StillWrittenError:
            intake.waiting.append(path.name)
        except InputError as error:
            moved = _move(path, folder / "rejected")
            moved.with_name(f"{moved.name}.reason.txt").write_text(f"{error}\n", encoding="utf-8")
            progress.note(f"{path.name} is set aside in {moved.parent}. {error}")
            intake.rejected[path.name] = str(error)
    return intake


@dataclass(frozen=True)
class _Seen:
    size: int
    modified: float
    # A copy may keep its source's time of modification, but it always gets a new time of change.
    changed: float


def _add(location: str, path: Path, seen: _Seen, reading: Reading | None, progress: Progress) -> str | None:
    """Add one file. If its table is held back, return the reason."""

    def confirm() -> None:
        if _status_of(path) != seen:
            raise _StillWrittenError

    try:
        done = add(location, gather(path, reading), None, progress, confirm)
    finally:
        confirm()
    if held := done.get("held_back"):
        progress.note(f"{path.name} is held back until `dpipe accept`. {held[0]['reason']}")
        return str(held[0]["reason"])
    progress.note(f"Took in {path.name}: {done['added']:,} added, {done['replaced']:,} replaced.")
    return None


def _may_be_table(path: Path) -> bool:
    name = path.name.lower()
    return path.is_file() and not (name.startswith(UNFINISHED_PREFIXES) or name.endswith(UNFINISHED_SUFFIXES))


def _status_of(path: Path) -> _Seen | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return _Seen(status.st_size, status.st_mtime, status.st_ctime)
    return None


def _open_for_writing() -> set[Path]:
    """Return the files that are open for writing, by the processes that this one is allowed to inspect."""
    files = (
        file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()
    )
    return {Path(file.path) for file in files if getattr(file, "mode", "r") != "r"}


def _move(path: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    names = itertools.chain([path.name], (f"{number}-{path.name}" for number in itertools.count(2)))
    return path.rename(next(folder / name for name in names if not (folder / name).exists()))
