"""Answers in order, for one file or for standard output. This process reads, and the workers decide."""

from collections.abc import Iterator, Sequence
from functools import partial

from dpipe.cluster.connection import Workers, start_cluster
from dpipe.cluster.run import stream
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.source import Source
from dpipe.query.bookmark import Bookmark, open_served_at, served_at
from dpipe.query.tables.answers import AnswerRequest, Answers, InputPiece, answer, read_pieces
from dpipe.stages.preview import store_is_small
from dpipe_storage.store import Store


def decide_on_cluster(
    location: str, sources: Sequence[Source], request: AnswerRequest, workers: Workers, note: Note
) -> Iterator[Answers]:
    store = Store.open(location)
    served, bookmark = open_served_at(store, request.version)
    pieces = read_pieces(served, sources, request, note)
    with start_cluster(workers, partial(store_is_small, location, sources)) as cluster:
        yield from stream(cluster.client(), partial(_decide, store, bookmark, request), pieces)


def _decide(store: Store, bookmark: Bookmark, request: AnswerRequest, piece: InputPiece) -> Answers:
    return answer(served_at(store, bookmark), request, piece)
