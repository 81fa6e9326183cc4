"""A folder that tables are dropped into. Each is added and moved to `taken`, or moved to `rejected`."""

import itertools
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from dpipe.errors import InputError
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import add
from dpipe.location import LocalLocation, Location
from dpipe.progress import Progress
from dpipe.settings import Reading
from dpipe_storage.backends.files import ConditionError, Stat
from dpipe_storage.store import Store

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


def check_inbox(location: str, inbox: str) -> Location:
    folder = Location.at(inbox)
    if isinstance(folder, LocalLocation):
        folder = Location.at(folder.path.resolve())
    # In a bucket an empty folder does not exist, but looking for it tries the credentials.
    if not (inbox and folder.is_folder()) and isinstance(folder, LocalLocation):
        raise InputError(f"There is no folder {inbox}. Make it, or check --inbox.")
    if folder.address == Store.at(location).root:
        raise InputError("--inbox is the store itself. Give it a folder of its own.")
    return folder


def take_in(
    location: str, inbox: str, settle: float, progress: Progress, reading: Reading | None = None
) -> Intake:
    """Add the inbox's files, oldest first. After a crash, a file that was already added adds nothing."""
    folder = check_inbox(location, inbox)
    intake = Intake()
    found = {file: seen for file in folder.glob("*") if _may_be_table(file) and (seen := _stat_now(file))}
    unfinished = _unfinished(found, settle)
    for file, seen in sorted(found.items(), key=lambda item: (item[1].modified, item[0].name)):
        try:
            if file in unfinished:
                raise _StillWrittenError
            if reason := _add(location, file, seen, reading, progress):
                intake.held_back[file.name] = reason
            moved = _move(file, folder / "taken")
            if isinstance(moved, LocalLocation) and replace(moved.stat(), tag=seen.tag) != seen:
                _move(moved, folder)  # it was replaced at the last moment
                raise _StillWrittenError
            intake.taken.append(file.name)
        except (_StillWrittenError, ConditionError):
            intake.waiting.append(file.name)
        except InputError as error:
            moved = _move(file, folder / "rejected")
            Location.at(f"{moved}.reason.txt").write_bytes(f"{error}\n".encode())
            progress.note(f"{file.name} is set aside in {moved.parent}. {error}")
            intake.rejected[file.name] = str(error)
    return intake


def _add(
    location: str, file: Location, seen: Stat, reading: Reading | None, progress: Progress
) -> str | None:
    """Add one file. If its table is held back, return the reason."""

    def require_unchanged() -> None:
        if _stat_now(file) != seen:
            raise _StillWrittenError

    try:
        done = add(location, gather(file, reading), None, progress, require_unchanged)
    finally:
        require_unchanged()
    if held := done.get("held_back"):
        progress.note(f"{file.name} is held back until `dpipe accept`. {held[0]['reason']}")
        return str(held[0]["reason"])
    progress.note(f"Took in {file.name}: {done['added']:,} added, {done['replaced']:,} replaced.")
    return None


def _may_be_table(file: Location) -> bool:
    name = file.name.lower()
    return not (name.startswith(UNFINISHED_PREFIXES) or name.endswith(UNFINISHED_SUFFIXES)) and file.is_file()


def _stat_now(file: Location) -> Stat | None:
    with suppress(FileNotFoundError):
        return Location.at(file.address).stat()
    return None


def _unfinished(files: Iterable[Location], settle: float) -> set[Location]:
    """Return the files that may still be being written. An object in a bucket appears whole."""
    local = [file for file in files if isinstance(file, LocalLocation)]
    written = _open_for_writing() if local else set()
    found = set[Location](local)
    for file in local:
        # A copy may keep its source's time of modification, but it always gets a new time of change.
        with suppress(FileNotFoundError):
            if file.path not in written and time.time() - file.path.stat().st_ctime >= settle:
                found.remove(file)
    return found


def _open_for_writing() -> set[Path]:
    """Return the files that are open for writing, by the processes that this one is allowed to inspect."""
    files = (
        file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()
    )
    return {Path(file.path) for file in files if getattr(file, "mode", "r") != "r"}


def _move(file: Location, folder: Location) -> Location:
    names = itertools.chain([file.name], (f"{number}-{file.name}" for number in itertools.count(2)))
    target = next(folder / name for name in names if not (folder / name).is_file())
    file.move(target)
    return target
