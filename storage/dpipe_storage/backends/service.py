"""The few requests that dpipe makes of a cloud's object store. Each cloud has one module that sends them."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import BinaryIO, ClassVar, Literal

from dpipe_storage.backends.files import Stat, StoreError

# Each URL scheme's module and class, and the extra that installs its library.
SERVICES = {
    "s3": ("s3", "S3Service", ""),
    "gs": ("gcs", "GoogleService", "gcs"),
    "az": ("azure_blobs", "AzureService", "azure"),
}
CONNECTIONS = 32
# A request is sent again after this many seconds without a byte. A slow transfer may take any time.
STALL_SECONDS = 10

Environment = Mapping[str, str]
# A source of credentials, and the variables that it needs.
CredentialSources = Sequence[tuple[str, tuple[str, ...]]]
Cause = Literal["no bucket", "full", "refused", "no role", "no connection", "broken", "other"]


@dataclass(frozen=True)
class Failure:
    status: int = 0  # of HTTP, or 0 if the service did not answer
    cause: Cause = "other"


@dataclass(frozen=True)
class ListingPage:
    objects: dict[str, Stat]
    folders: list[str]  # each ends in a slash
    token: str | None  # asks for the next page


class Service(ABC):
    """A client that takes its settings from the environment, and contacts only the services named there.

    It sends each request once, since retries.py has the one policy. It has no threads of its own, so a
    forked process can make a new one.
    """

    VARIABLES: ClassVar[tuple[str, ...]]  # the beginnings of the names that it reads
    SETTINGS: ClassVar[str]  # what to check if the service cannot be reached

    has_answered = False

    @abstractmethod
    def __init__(self, environment: Environment) -> None: ...

    @staticmethod
    @abstractmethod
    def failure_of(error: Exception) -> Failure | None:
        """Classify an error of the library, or return None for any other error."""

    @abstractmethod
    def stat(self, bucket: str, key: str) -> Stat: ...

    @abstractmethod
    def get(self, bucket: str, key: str, start: int, stop: int | None, tag: str) -> Iterator[bytes]:
        """Yield a range of bytes. If a tag is given and the object has another, fail with status 412."""

    @abstractmethod
    def put(self, bucket: str, key: str, file: BinaryIO, size: int, *, if_absent: bool) -> None:
        """Write an object, all of it or none. If it must be absent and is not, fail with status 412."""

    @abstractmethod
    def delete(self, bucket: str, key: str, tag: str) -> None:
        """Delete an object. A tag is a condition, as in `get`."""

    @abstractmethod
    def page(self, bucket: str, prefix: str, delimiter: str | None, token: str | None) -> ListingPage: ...


def is_bucket_url(text: str) -> bool:
    """Tell whether a URL names a bucket and a key, with no user name or query, which may hold a secret."""
    scheme, _, rest = text.partition("://")
    return (
        scheme in SERVICES and bool(re.fullmatch(r"[\w.-]+(/.*)?", rest)) and not re.search(r"\?\w+=", rest)
    )


def service_class(scheme: str) -> type[Service]:
    module, name, extra = SERVICES[scheme]
    try:
        kind: type[Service] = getattr(import_module(f"dpipe_storage.backends.{module}"), name)
    except ImportError:
        raise StoreError(
            f"{scheme}:// needs more packages. Run `pip install 'dpipe[{extra}]'`, here and on every worker."
        ) from None
    return kind


def shared_service(kind: type[Service]) -> Service:
    """Return this process's client. Making one takes a tenth of a second, and a team opens many stores."""
    variables = (item for item in os.environ.items() if item[0].startswith(kind.VARIABLES) and item[1])
    return _service(kind, frozenset(variables))


@lru_cache(maxsize=8)
def _service(kind: type[Service], variables: frozenset[tuple[str, str]]) -> Service:
    return kind(dict(variables))


# A child must not share its parent's connections.
os.register_at_fork(after_in_child=_service.cache_clear)


def credential_source(environment: Environment, sources: CredentialSources, scheme: str) -> str:
    """Name the first source that is set. Half a set is refused, as the next source is another identity."""
    for source, names in sources:
        given = [name for name in names if environment.get(name)]
        lacking = [name for name in names if name not in given]
        if not lacking:
            return source
        if given:
            raise StoreError(
                f"{given[0]} is set, but {lacking[0]} is not. Set both, here and on every worker."
            )
    raise StoreError(
        f"{scheme}:// needs credentials in the environment, here and on every worker. Set "
        f"{' and '.join(sources[0][1])}, or see docs/how-to/buckets.md for roles and public buckets."
    )


def range_header(start: int, stop: int | None) -> str | None:
    return f"bytes={start}-{'' if stop is None else stop - 1}" if start or stop else None


def is_switched_on(environment: Environment, name: str) -> bool:
    return environment.get(name, "").lower() in ("1", "true", "yes", "y", "on")
