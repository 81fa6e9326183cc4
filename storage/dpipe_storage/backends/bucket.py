"""Files in a bucket of any cloud, under one policy of retries and one cache."""

import io
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import BinaryIO, TypeVar

from dpipe_storage.backends.cache import shared_cache
from dpipe_storage.backends.files import ConditionError, Stat
from dpipe_storage.backends.ranges import RangeReader
from dpipe_storage.backends.retries import Retries
from dpipe_storage.backends.service import ListingPage, service_class, shared_service

DELETING_THREADS = 16

Answer = TypeVar("Answer")


class Bucket:
    """The files below a prefix. The empty objects that some tools use to mark folders are ignored."""

    def __init__(self, url: str) -> None:
        self._url = url
        scheme, _, path = url.partition("://")
        self._bucket, _, prefix = path.partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._cache = shared_cache()
        kind = service_class(scheme)
        # This may ask a service for a role's credentials.
        self._service = _retried(partial(shared_service, kind), Retries(url, kind, has_answered=False), "")

    def has(self, key: str) -> bool:
        return self.stat(key) is not None

    def stat(self, key: str) -> Stat | None:
        with suppress(FileNotFoundError):
            return self._request(partial(self._service.stat, self._bucket, self._prefix + key), key)
        return None

    def pieces(self, key: str, start: int = 0, stop: int | None = None, tag: str = "") -> Iterator[bytes]:
        retries = self._retries()
        while True:
            try:
                for piece in self._service.get(self._bucket, self._prefix + key, start, stop, tag):
                    self._service.has_answered = True
                    start += len(piece)
                    retries = self._retries()
                    yield piece
                return
            except Exception as error:
                retries.wait_or_raise(error, key)

    def open(self, key: str) -> BinaryIO:
        return self._cache.open(f"{self._url}/{key}", partial(self.pieces, key))

    def open_by_ranges(self, key: str, stat: Stat) -> BinaryIO:
        """Open a file that others may replace, as it was at `stat`. Only what is read is fetched."""
        fetch = partial(self.pieces, key, tag=stat.tag)
        address = f"{self._url}/{key} {stat.tag or stat.modified}"
        return io.BufferedReader(RangeReader(self._cache, address, stat.size, fetch))

    def forget(self, key: str) -> None:
        self._cache.forget(f"{self._url}/{key}")

    def forget_all(self) -> None:
        self._cache.clear()

    def create(self, key: str, data: bytes) -> bool:
        with suppress(ConditionError):
            self.upload(key, io.BytesIO(data), if_absent=True)
            return True
        # If an answer was lost, the repeated request finds the object that the first one wrote.
        try:
            return b"".join(self.pieces(key)) == data
        except FileNotFoundError:
            return False

    def put(self, key: str, data: bytes) -> None:
        self.upload(key, io.BytesIO(data))

    def upload(self, key: str, file: BinaryIO, *, if_absent: bool = False) -> None:
        size = file.seek(0, io.SEEK_END)

        def send() -> None:
            file.seek(0)
            self._service.put(self._bucket, self._prefix + key, file, size, if_absent=if_absent)

        self._request(send, key)

    def names(self, folder: str, beginning: str = "") -> list[str]:
        prefix = _below(folder)
        keys = (key for key, _ in self.entries(prefix + beginning, "/"))
        return sorted(filter(_is_listed, {key.removeprefix(prefix).rstrip("/") for key in keys}))

    def walk(self, folder: str) -> dict[str, Stat]:
        found = {
            key: stat
            for key, stat in self.entries(_below(folder))
            if stat and _is_listed(key.rpartition("/")[2])
        }
        if not found and folder and (itself := self.stat(folder)):
            return {folder: itself}
        return found

    def entries(self, prefix: str, delimiter: str | None = None) -> Iterator[tuple[str, Stat | None]]:
        """Yield every key that begins so. With a delimiter, a folder stands for all that is in it."""
        ask = partial(self._service.page, self._bucket, self._prefix + prefix, delimiter)
        token = None
        while True:
            page: ListingPage = self._request(partial(ask, token), prefix)
            for key, stat in [*page.objects.items(), *dict.fromkeys(page.folders).items()]:
                yield key.removeprefix(self._prefix), stat
            if not (token := page.token):
                return

    def make_durable(self, folder: str) -> None:
        """An object is durable once it has been put."""

    def remove(self, key: str) -> None:
        keys = [each for each, _ in self.entries(_below(key))]
        with ThreadPoolExecutor(DELETING_THREADS) as threads:
            list(threads.map(self.delete, keys or [key]))

    def delete(self, key: str, tag: str = "") -> None:
        """Delete one object. If a tag is given, an object that has another stays."""
        with suppress(FileNotFoundError, ConditionError):
            # Not every service knows a conditional delete.
            if not tag or ((stat := self.stat(key)) and stat.tag == tag):
                self._request(partial(self._service.delete, self._bucket, self._prefix + key, tag), key)

    def free_bytes(self) -> float:
        return math.inf

    def _request(self, send: Callable[[], Answer], key: str) -> Answer:
        answer = _retried(send, self._retries(), key)
        self._service.has_answered = True
        return answer

    def _retries(self) -> Retries:
        return Retries(self._url, type(self._service), has_answered=self._service.has_answered)


def _retried(attempt: Callable[[], Answer], retries: Retries, key: str) -> Answer:
    while True:
        try:
            return attempt()
        except Exception as error:
            retries.wait_or_raise(error, key)


def _below(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _is_listed(name: str) -> bool:
    return bool(name) and not name.startswith(".")
