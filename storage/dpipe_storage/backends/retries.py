"""Retrying failed requests to a bucket, and explaining the failures that persist."""

import random
import time

from dpipe_storage.backends.files import ConditionError, DeniedError, StoreError
from dpipe_storage.backends.service import Failure, Service

# Counted from a request's first failure.
RETRY_SECONDS = 60.0
# An address that has never answered is more likely mistyped than busy.
FIRST_CONTACT_SECONDS = 5.0
FIRST_WAIT_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 5.0
# Amazon answers a conditional put that races with another with 409, and asks for it to be sent again.
TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)


class Retries:
    """The attempts at one request."""

    def __init__(self, url: str, kind: type[Service], *, has_answered: bool) -> None:
        self._url = url
        self._kind = kind
        self._has_answered = has_answered
        self._first_failure: float | None = None
        self._wait = FIRST_WAIT_SECONDS

    def wait_or_raise(self, error: Exception, key: str) -> None:
        """Wait before the next attempt, or give up. The service's message is omitted: it may quote a key."""
        if (failure := self._kind.failure_of(error)) is None:
            raise error
        if failure == Failure(404):
            raise FileNotFoundError(f"{key} is missing") from None
        if failure.status == 412:
            raise ConditionError(f"{self._url}/{key} changed while it was read. Run this again.") from None
        if failure.status in (401, 403) or failure.cause == "refused":
            raise DeniedError(
                f"{self._url} refuses the credentials in the environment. Check them and their permissions."
            ) from None
        if self._first_failure is None:
            self._first_failure = time.monotonic()
        is_unknown = not self._has_answered and failure.cause == "no connection"
        limit = FIRST_CONTACT_SECONDS if is_unknown else RETRY_SECONDS
        is_transient = failure.status in TRANSIENT_STATUSES or failure.cause in ("no connection", "broken")
        if not is_transient or time.monotonic() - self._first_failure >= limit:
            raise StoreError(f"{self._url} {self._problem(failure)}.") from None
        # Workers that failed together must not retry together.
        time.sleep(self._wait * random.SystemRandom().uniform(0.5, 1))
        self._wait = min(2 * self._wait, LONGEST_WAIT_SECONDS)

    def _problem(self, failure: Failure) -> str:
        status = failure.status
        if failure.cause == "no bucket":
            return "has no bucket. Create the bucket, or check its name"
        if status == 507 or failure.cause == "full":
            return "is full. Make room, for instance with `dpipe prune`, and run this again"
        if status == 501:
            return "is on a service that lacks a request that dpipe needs, such as conditional writes"
        if status in TRANSIENT_STATUSES:
            return f"is busy or failing: it answered {status} for {RETRY_SECONDS:g} seconds. Try again later"
        if failure.cause == "no role":
            return "needs credentials, and the role in the environment gave none. Check the role's variables"
        problem = f"answered with the status {status}" if status else "cannot be reached"
        return f"{problem}. Check the network, {self._kind.SETTINGS}"
