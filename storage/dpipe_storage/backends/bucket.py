"""A store's files in S3, or in a service like it."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any, BinaryIO

from dpipe_storage.backends.cache import Cache
from dpipe_storage.backends.files import PIECE_BYTES, Stat
from dpipe_storage.backends.s3_client import shared_client
from dpipe_storage.backends.s3_retries import FAILURES, Retries, answer_of

PRECONDITION_FAILED = 412
DELETING_THREADS = 16


class Bucket:
    """The files below an S3 prefix. The empty objects that some tools use to mark folders are ignored."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._cache = Cache()
        self._has_answered = False
        # This may ask a service for a role's credentials.
        self._client = self._retried(shared_client, "")

    def has(self, key: str) -> bool:
        return self._stat(key) is not None

    def pieces(self, key: str) -> Iterator[bytes]:
        retries = self._retries()
        received = 0
        while True:
            rest = {"Range": f"bytes={received}-"} if received else {}
            try:
                answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **rest)
                self._has_answered = True
                with closing(answer["Body"]) as body:
                    for piece in body.iter_chunks(PIECE_BYTES):
                        received += len(piece)
                        retries = self._retries()
                        yield piece
                return
            except FAILURES as error:
                retries.wait_or_raise(error, key)

    def open(self, key: str) -> BinaryIO:
        return self._cache.open(f"{self._url}/{key}", partial(self.pieces, key))

    def forget(self, key: str) -> None:
        self._cache.forget(f"{self._url}/{key}")

    def create(self, key: str, data: bytes) -> bool:
        def put_if_absent() -> bool:
            try:
                self._client.put_object(
                    Bucket=self._bucket, Key=self._prefix + key, Body=data, IfNoneMatch="*"
                )
            except FAILURES as error:
                if answer_of(error)[0] == PRECONDITION_FAILED:
                    return False
                raise
            return True

        if self._retried(put_if_absent, key):
            return True
        # If an answer was lost, the repeated request finds the object that the first one wrote.
        try:
            return b"".join(self.pieces(key)) == data
        except FileNotFoundError:
            return False

    def put(self, key: str, data: bytes) -> None:
        self._request("put_object", Key=self._prefix + key, Body=data)

    def names(self, folder: str) -> list[str]:
        prefix = self._below(folder)
        keys = []
        for page in self._pages(Prefix=prefix, Delimiter="/"):
            keys += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
            keys += [each["Key"] for each in page.get("Contents", ())]
        return sorted(filter(_is_listed, {key.removeprefix(prefix).rstrip("/") for key in keys}))

    def walk(self, folder: str) -> dict[str, Stat]:
        found = {
            each["Key"].removeprefix(self._prefix): Stat(each["Size"], each["LastModified"].timestamp())
            for each in self._objects(folder)
            if _is_listed(each["Key"].rpartition("/")[2])
        }
        if not found and folder and (itself := self._stat(folder)):
            return {folder: itself}
        return found

    def make_durable(self, folder: str) -> None:
        """An object is durable once it has been put."""

    def remove(self, key: str) -> None:
        def delete(key: str) -> None:
            with suppress(FileNotFoundError):
                self._request("delete_object", Key=key)

        keys = [each["Key"] for each in self._objects(key)]
        with ThreadPoolExecutor(DELETING_THREADS) as threads:
            list(threads.map(delete, keys or [self._prefix + key]))

    def free_bytes(self) -> float:
        return math.inf

    def _below(self, folder: str) -> str:
        return f"{self._prefix}{folder}/" if folder else self._prefix

    def _stat(self, key: str) -> Stat | None:
        try:
            answer = self._request("head_object", Key=self._prefix + key)
        except FileNotFoundError:
            return None
        return Stat(answer["ContentLength"], answer["LastModified"].timestamp())

    def _objects(self, folder: str) -> Iterator[dict[str, Any]]:
        for page in self._pages(Prefix=self._below(folder)):
            yield from page.get("Contents", ())

    def _pages(self, **parameters: str) -> Iterator[dict[str, Any]]:
        while True:
            page = self._request("list_objects_v2", **parameters)
            yield page
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    def _request(self, operation: str, **parameters: Any) -> Any:
        send = partial(getattr(self._client, operation), Bucket=self._bucket, **parameters)
        answer = self._retried(send, parameters.get("Key", ""))
        self._has_answered = True
        return answer

    def _retried(self, attempt: Callable[[], Any], key: str) -> Any:
        retries = self._retries()
        while True:
            try:
                return attempt()
            except FAILURES as error:
                retries.wait_or_raise(error, key)

    def _retries(self) -> Retries:
        return Retries(self._url, has_answered=self._has_answered)


def _is_listed(name: str) -> bool:
    return bool(name) and not name.startswith(".")
