"""The job that decides every row of a table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TextIO

from dpipe.ingest.sources.gather import gather
from dpipe.jobs.host import Host
from dpipe.query.bookmark import VersionOrState
from dpipe.query.recording.tables import TableRecording
from dpipe.query.serving.question import DecideOptions
from dpipe.query.tables.answer_files import AnswerFile, names_folder, write_text
from dpipe.query.tables.answers import AnswerRequest
from dpipe.results import DecideResult
from dpipe.settings import Reading
from dpipe.stages.deciding.into_folder import FolderJob
from dpipe.stages.deciding.streaming import decide_in_order


def decide(
    host: Host,
    store: str,
    file: str,
    output: str | TextIO,
    options: DecideOptions,
    reading: Reading | None = None,
    keep: Sequence[str] = (),
    version: VersionOrState = None,
    *,
    record: bool = False,
    as_json: bool = False,
    verbatim: bool = False,
) -> DecideResult:
    """`output` is a stream, a file's name, or a folder's name that ends in a slash."""
    sources = gather(file, reading)
    request = AnswerRequest(options, tuple(keep), as_json, version, TableRecording() if record else None)
    note = host.progress.note
    if not isinstance(output, str):
        write = partial(write_text, text=output)
    elif names_folder(output) and not as_json:
        job = FolderJob(store, sources, output, request)
        with host.cluster(store, sources) as cluster:
            return {"rows": host.stages(store).run("deciding", lambda: job.run(cluster, host.progress))}
    else:
        target = AnswerFile.named(output, sources, as_json=as_json)
        request = replace(request, as_json=target.format == "json")
        write = partial(target.write)
    pieces = decide_in_order(store, sources, request, host.cluster(store, sources), note)
    return {"rows": host.stages(store).run("deciding", lambda: write(pieces, note=note, verbatim=verbatim))}
