"""Recognising a lake that is reached by another path, and an older copy of one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dpipe.errors import InputError
from dpipe.ingest.changes.taken import File, TakenFiles
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.partitions import partition_of
from dpipe.ingest.sources.source import Source
from dpipe_storage.experiences.contents import Lake

GO_BACK = "Add the current one or, to go back to this one, run `dpipe add` with --restore."


def find_lakes(
    taken: TakenFiles, given: Sequence[tuple[Source, str]], note: Note, *, remove_missing: bool
) -> tuple[Lake, ...]:
    """Return the records that the store must learn from these sources, each with its digest."""
    known = {lake.origin: lake for lake in taken.lakes}
    files = defaultdict[str, set[File]](set)
    tables = {}
    for source, digest in given:
        if source.in_delta:
            tables[source.origin] = source.in_delta
        elif source.origin:
            files[taken.lake_of(source.origin)].add((source.name, digest))

    def joined(origin: str, others: Iterable[str]) -> Lake:
        lakes = [known.get(each, Lake(each)) for each in (origin, *others)]
        origins = {each for lake in lakes for each in (lake.origin, *lake.earlier)}
        return replace(lakes[0], earlier=tuple(sorted(origins - {origin})))

    found = []
    others = {lake: theirs for lake, theirs in taken.ever.items() if lake and not is_delta(lake)}
    for origin, own in files.items():
        own |= others.get(origin, set())
        if same := [lake for lake in others if lake not in files and _is_same_lake(own, others[lake])]:
            note("The store has taken these files by another path, and from now on follows either.")
            found.append(joined(origin, same))
            others = {lake: theirs for lake, theirs in others.items() if lake not in same}
    for origin, file in tables.items():
        dropped = [lake.origin for lake in taken.lakes if lake.place == file.place and lake.origin != origin]
        if dropped and not remove_missing:
            note(
                "The Delta table has been dropped and made again, so the rows that only the earlier one had "
                "stay. To remove them, run `dpipe add` with --remove-missing."
            )
        lake = joined(origin, [taken.lake_of(origin), *(dropped if remove_missing else ())])
        found.append(replace(lake, place=file.place, version=file.version))
    return tuple(lake for lake in found if lake != known.get(lake.origin))


def _is_same_lake(own: set[File], theirs: set[File]) -> bool:
    """Two lakes may have one small file in common, but hardly one in half the partitions that both have."""
    if not (same := own & theirs):
        return False
    shared, first, second = ({partition_of(name) for name, _ in files} for files in (same, own, theirs))
    return 2 * len(shared) >= len(first & second)


def refuse_older_tables(lakes: Sequence[Lake], sources: Iterable[Source]) -> None:
    """Raise if the store has taken a later state of a Delta table, whose later rows would be removed."""
    for source in sources:
        if (file := source.in_delta) is None:
            continue
        for lake in lakes:
            if file.origin in lake.earlier:
                raise InputError(f"{source.where} is of a Delta table that another has replaced. {GO_BACK}")
            if file.origin == lake.origin and file.version < lake.version:
                raise InputError(
                    f"{source.where} is of version {file.version} of a Delta table, but the store has taken "
                    f"version {lake.version}, so it is an older copy. {GO_BACK}"
                )


def refuse_older_files(taken: TakenFiles, given: Sequence[tuple[Source, str]]) -> None:
    """Raise for a file that another has replaced, in a lake with several paths, of which one may lag."""
    copied = {lake.origin for lake in taken.lakes if lake.earlier and not is_delta(lake.origin)}
    for source, digest in given:
        lake = taken.lake_of(source.origin)
        if (
            lake in copied
            and (source.name, digest) in taken.ever[lake]
            and not taken.has(lake, source.name, digest)
        ):
            raise InputError(
                f"{source.where} has been replaced since the store took it, so this looks like an older copy "
                f"of the lake. {GO_BACK}"
            )
