"""The files that a store has taken, by their lake and their name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.partitions import partition_of
from dpipe_storage.experiences.contents import Edition, Lake

# A file's name and its digest.
File = tuple[str, str]


class TakenFiles:
    """A table outside any lake has the origin "", and so has every file that an earlier release took."""

    def __init__(self, editions: Iterable[Edition], lakes: Sequence[Lake]) -> None:
        self.lakes = lakes
        self.ever = defaultdict[str, set[File]](set)  # by lake, with those that have left it
        self._lake_of = {origin: lake.origin for lake in lakes for origin in lake.earlier}
        # By partition, then by lake and name, then by digest, with the latest last.
        self._current = defaultdict[str, dict[tuple[str, str], dict[str, Edition]]](dict)
        # Single files and frames never leave, and there may be very many, so only each name's last is kept.
        self._single = dict[str, Edition]()
        for edition in editions:
            self.add(edition)

    def lake_of(self, origin: str) -> str:
        """Return the one origin that stands for all those of a lake."""
        return self._lake_of.get(origin, origin)

    def add(self, edition: Edition) -> None:
        if not edition.origin and "/" not in edition.name:
            self._single[edition.name] = edition
            return
        lake = self.lake_of(edition.origin)
        forms = self._current[partition_of(edition.name)].setdefault((lake, edition.name), {})
        forms.pop(edition.digest, None)
        if edition.rows:
            forms[edition.digest] = edition
            self.ever[lake].add((edition.name, edition.digest))

    def last(self, origin: str, name: str) -> Edition | None:
        """Return the file as it was last taken, unless it has left its lake."""
        if not origin and "/" not in name:
            return self._single.get(name)
        files = self._current.get(partition_of(name), {})
        found = (files.get((lake, name), {}) for lake in self._lakes_meant_by(origin))
        return next((edition for forms in found for edition in reversed(forms.values())), None)

    def has(self, origin: str, name: str, digest: str) -> bool:
        return (last := self.last(origin, name)) is not None and last.digest == digest

    def partitions(self, origin: str) -> Iterator[str]:
        lake = self.lake_of(origin)
        return (name for name, files in self._current.items() if any(own == lake for own, _ in files))

    def in_partition(self, partition: str, origin: str | None = None) -> list[Edition]:
        """Return the files that are not known to have left, oldest first. No origin means any lake."""
        files = self._current.get(partition, {})
        lakes = None if origin is None else self._lakes_meant_by(origin)
        found = (
            each
            for (lake, _), forms in files.items()
            if lakes is None or lake in lakes
            for each in forms.values()
        )
        return sorted(found, key=lambda each: (each.start, each.added > 0))

    def _lakes_meant_by(self, origin: str) -> list[str]:
        """Earlier releases read no Delta table."""
        return [self.lake_of(origin), *([] if is_delta(origin) else [""])]
