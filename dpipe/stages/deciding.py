"""Deciding for a large table on the workers."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from dpipe.cluster.connection import Workers, start_cluster
from dpipe.cluster.run import stream
from dpipe.ingest.formats.table import Note
from dpipe.ingest.sources.source import Source
from dpipe.query.bookmark import Bookmark, open_served_at
from dpipe.query.opened import OpenVersion
from dpipe.query.served import Served, deciding
from dpipe.query.tables.answers import AnswerRequest, Answers, InputPiece, answer, read_pieces
from dpipe.stages.preview import store_is_small
from dpipe_storage.store import Store


@lru_cache(maxsize=1)
def opened_at(store: Store, bookmark: Bookmark) -> OpenVersion:
    """All the pieces of a table meet one version and one overlay, which each worker reads once."""
    return bookmark.open(store, keep=False)


def served_at(store: Store, bookmark: Bookmark) -> Served:
    return deciding(opened_at(store, bookmark))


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
