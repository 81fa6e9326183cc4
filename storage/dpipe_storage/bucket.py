"""A store's files in S3, or in a service like it. Its settings and credentials are in the environment."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from obstore import exceptions
from obstore.store import S3Store

from dpipe_storage.cache import Cache
from dpipe_storage.files import PIECE_BYTES, Stat, StoreError

if TYPE_CHECKING:
    from zarr.abc.store import Store as ZarrStore

# With none of these, obstore would ask a metadata service that the user has not named.
CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
RETRY_SECONDS = 30
# By a word in the service's answer.
PROBLEMS = {
    "NoSuchBucket": "has no bucket. Create the bucket, or check its name",
    "403 Forbidden": "refuses the credentials in the environment. Check them, and their rights",
    "": "cannot be reached. Check the network, the credentials, AWS_REGION and AWS_ENDPOINT_URL",
}


class Bucket:
    def __init__(self, url: str) -> None:
        if not any(map(os.environ.get, CREDENTIALS)):
            raise StoreError(
                f"{url} needs credentials in the environment, here and on every worker. Set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or see docs/deployment.md for roles."
            )
        self._url = url
        self._cache = Cache()
        is_plain = any(os.environ.get(name, "").startswith("http://") for name in ENDPOINTS)
        with self._explained():
            self._objects = S3Store.from_url(
                url,
                client_options={"allow_http": is_plain, "timeout": timedelta(minutes=10)},
                retry_config={"retry_timeout": timedelta(seconds=RETRY_SECONDS)},
            )

    def has(self, key: str) -> bool:
        try:
            with self._explained():
                self._objects.head(key)
        except FileNotFoundError:
            return False
        return True

    def pieces(self, key: str) -> Iterator[bytes]:
        with self._explained(key):
            yield from map(bytes, self._objects.get(key).stream(PIECE_BYTES))

    def open(self, key: str) -> BinaryIO:
        return self._cache.open(f"{self._url}/{key}", partial(self.pieces, key))

    def forget(self, key: str) -> None:
        self._cache.forget(f"{self._url}/{key}")

    def create(self, key: str, data: bytes) -> bool:
        with self._explained():
            try:
                self._objects.put(key, data, mode="create", use_multipart=False)
            except exceptions.AlreadyExistsError:
                # A request whose answer was lost is sent again, and then meets its own object.
                return b"".join(self.pieces(key)) == data
        return True

    def names(self, folder: str) -> list[str]:
        with self._explained():
            listed = self._objects.list_with_delimiter(folder or None)
        keys = [*listed["common_prefixes"], *(found["path"] for found in listed["objects"])]
        return sorted(name for key in keys if (name := key.rpartition("/")[2]) and name[0] != ".")

    def walk(self, folder: str) -> dict[str, Stat]:
        with self._explained():
            found = self._objects.list(folder).collect()
            if not found and self.has(folder):
                found = [self._objects.head(folder)]
        return {each["path"]: Stat(each["size"], each["last_modified"].timestamp()) for each in found}

    def make_durable(self, folder: str) -> None:
        """An object is durable once it has been put."""

    def remove(self, key: str) -> None:
        with self._explained():
            if keys := list(self.walk(key)):
                self._objects.delete(keys)

    def free_bytes(self) -> float:
        return math.inf

    @contextmanager
    def zarr(self, key: str, *, read_only: bool = False) -> Iterator["ZarrStore"]:
        from dpipe_storage.prefixed import Prefixed

        with self._explained():
            yield Prefixed(self._objects, key, read_only=read_only)

    @contextmanager
    def _explained(self, key: str = "") -> Iterator[None]:
        """The service's own words are dropped, since they may quote a key or a session's token."""
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
                raise FileNotFoundError(f"{key} is missing" if key else str(error)) from None
            problem = next(text for sign, text in PROBLEMS.items() if sign in str(error))
            raise StoreError(f"{self._url} {problem}.") from None
