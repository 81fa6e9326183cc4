"""Which stored files have left their lakes. Only a partition's listing or a Delta table's log can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dpipe.ingest.changes.taken import TakenFiles
from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.sources.source import Source
from dpipe.location import Location
from dpipe_storage.experiences.contents import Edition


@dataclass(frozen=True)
class ChangedPartition:
    """A partition that has lost or overwritten files. A Delta table without partitions is one."""

    origin: str
    name: str
    gone: tuple[Edition, ...]
    is_whole: bool  # whether every file that it has now is stored or is being added
    # Otherwise the files lay elsewhere: the lake has moved, or another has a partition of this name.
    is_same_lake: bool


def find_changed_partitions(
    taken: TakenFiles, sources: Sequence[tuple[Source, str]]
) -> Iterator[ChangedPartition]:
    """Look at the partitions of these sources, each with its digest, and at all those of a Delta table."""
    given: dict[tuple[str, str], dict[str, tuple[Source, str]]] = {}
    for source, digest in sources:
        if source.origin:
            given.setdefault((source.origin, source.partition), {})[source.name] = source, digest
    for origin in dict.fromkeys(origin for origin, _ in given if is_delta(origin)):
        for partition in taken.partitions(origin):
            given.setdefault((origin, partition), {})

    for (origin, partition), files in given.items():
        own = taken.in_partition(partition, origin)
        editions = own
        if not (own or is_delta(origin)):
            editions = [each for each in taken.in_partition(partition) if not is_delta(each.origin)]
        digests = {each.name: each.digest for each in editions} | {name: files[name][1] for name in files}
        if all(each.name in files and each.digest == digests[each.name] for each in editions):
            continue
        listed = set(files) if is_delta(origin) else _listed(next(iter(files.values()))[0], set(digests))
        if gone := [
            each for each in editions if each.name not in listed or each.digest != digests[each.name]
        ]:
            yield ChangedPartition(origin, partition, tuple(gone), listed <= digests.keys(), bool(own))


def _listed(source: Source, known: set[str]) -> set[str]:
    """Return the names of the tables in a source's partition. The known ones need not be opened."""
    folder = source.data
    assert isinstance(folder, Location)
    for _ in range(source.name.count("/") - source.partition.count("/")):
        folder = folder.parent
    names = {source.partition + file.address.removeprefix(folder.address) for file in folder.files()}
    # A sheet's name follows its workbook's.
    present = {name for name in known if name in names or name.rpartition("[")[0] in names}
    if names <= known:
        return present
    return present | {f"{source.partition}/{table.name}" for table in gather(folder, source.reading)}
