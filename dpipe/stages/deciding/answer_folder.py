"""A folder of Parquet files with decisions, which says what it is for and whether it is finished."""

from dataclasses import dataclass

import msgspec

from dpipe.errors import InputError
from dpipe.location import Location

# Readers of Parquet skip names that begin with an underscore or a dot.
MANIFEST = "_dpipe.json"
FINISHED = "_SUCCESS"


@dataclass(frozen=True)
class Manifest:
    state: str  # from which every file is decided
    request: str  # a digest of the tables and the options


@dataclass(frozen=True)
class AnswerFolder:
    location: Location

    def manifest(self) -> Manifest | None:
        """Return None for a new or empty folder. One that holds anything else is refused."""
        if (file := self.location / MANIFEST).is_file():
            try:
                return msgspec.json.decode(file.read_bytes(), type=Manifest)
            except msgspec.DecodeError:
                raise self.in_use() from None
        if self.location.is_file() or not all(map(_is_draft, self._names())):
            raise self.in_use()
        return None

    def in_use(self, why: str = "") -> InputError:
        return InputError(
            f"The output {self.location} is already in use{why}. Delete it, or name a new or an empty folder."
        )

    def begin(self, manifest: Manifest) -> None:
        (self.location / MANIFEST).write_bytes(msgspec.json.encode(manifest))

    def is_begun(self, manifest: Manifest) -> bool:
        """A task that outlives its command must not write to the folder of a later one."""
        file = self.location / MANIFEST
        return file.is_file() and file.read_bytes() == msgspec.json.encode(manifest)

    def file(self, number: int) -> Location:
        return self.location / f"part-{number:06d}.parquet"

    def missing_files(self, count: int) -> list[int]:
        present = set(self._names())
        return [number for number in range(count) if self.file(number).name not in present]

    def is_finished(self) -> bool:
        return (self.location / FINISHED).is_file()

    def finish(self) -> None:
        for name in filter(_is_draft, self._names()):
            (self.location / name).remove()
        (self.location / FINISHED).write_bytes(b"")

    def abandon(self) -> None:
        """The manifest goes last, so that an interrupted removal still leaves a folder that is ours."""
        for file in self.location.glob("part-*.parquet"):
            file.remove()
        (self.location / MANIFEST).remove()

    def _names(self) -> list[str]:
        if not self.location.is_folder():
            return []
        return [file.name for pattern in ("*", ".*") for file in self.location.glob(pattern)]


def _is_draft(name: str) -> bool:
    """Tell whether this is a file that a killed writer has left."""
    return name.startswith((".part-", f".{MANIFEST}", f".{FINISHED}"))
