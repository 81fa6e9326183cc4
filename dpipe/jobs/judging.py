"""The jobs that judge a version, or the rows that it holds."""

from collections import deque

import pyarrow as pa

from dpipe.ingest.sources.gather import gather
from dpipe.jobs.host import Host
from dpipe.query.bookmark import VersionOrState
from dpipe.query.tables.answer_files import AnswerFile
from dpipe.results import CompareResult, EvaluateResult
from dpipe.settings import Reading
from dpipe.stages.audit.stage import audit_store, check_audit
from dpipe.stages.comparing.stage import VersionComparison
from dpipe.stages.labelling import stage as labelling
from dpipe.stages.scoring import check_table, score_table


def evaluate(
    host: Host, store: str, file: object, reading: Reading | None = None, version: VersionOrState = None
) -> EvaluateResult:
    sources = gather(file, reading)
    check_table(store, sources, version)
    with host.cluster(store, sources) as cluster:
        return host.stages(store).run(
            "scoring", lambda: score_table(store, sources, cluster, host.progress, version)
        )


def compare(
    host: Host,
    store: str,
    first: int | str,
    second: int | str,
    file: object = None,
    output: str | None = None,
    reading: Reading | None = None,
) -> CompareResult:
    sources = [] if file is None else gather(file, reading)
    target = None if output is None else AnswerFile.named(output, sources)
    comparison = VersionComparison(store, first, second, host.progress)
    changed = comparison.changed_rows(sources)
    if target is None:
        deque(changed, maxlen=0)
    else:
        target.write(changed, host.progress.note)
    return comparison.result()


def suggest(host: Host, store: str, count: int) -> pa.RecordBatch:
    labelling.check_suggesting(store, count)
    with host.cluster(store) as cluster:
        return host.stages(store).run(
            "choosing", lambda: labelling.suggest(store, count, cluster, host.progress)
        )


def audit(host: Host, store: str, count: int) -> pa.RecordBatch:
    check_audit(store, count)
    with host.cluster(store) as cluster:
        return host.stages(store).run("auditing", lambda: audit_store(store, count, cluster, host.progress))
