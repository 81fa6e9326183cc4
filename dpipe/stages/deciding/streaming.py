"""Answers in order, for one file or for standard output. This process reads, and the workers decide."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import stream
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.source import Source
from dpipe.query.bookmark import Bookmark, open_served_at, served_at
from dpipe.query.tables.answers import AnswerRequest, Answers, InputPiece, answer, read_pieces
from dpipe_storage.store import Store


def decide_in_order(
    location: str,
    sources: Sequence[Source],
    request: AnswerRequest,
    starting: AbstractContextManager[Cluster],
    note: Note,
) -> Iterator[Answers]:
    """The cluster is started once the version has been opened. Without workers, this process decides too."""
    store = Store.open(location)
    served, bookmark = open_served_at(store, request.version)
    pieces = read_pieces(served, sources, request, note)
    with starting as cluster:
        client = cluster.client()
        task = partial(answer, served) if client is None else partial(_decide, store, bookmark)
        yield from stream(client, partial(task, request), pieces)


def _decide(store: Store, bookmark: Bookmark, request: AnswerRequest, piece: InputPiece) -> Answers:
    return answer(served_at(store, bookmark), request, piece)
