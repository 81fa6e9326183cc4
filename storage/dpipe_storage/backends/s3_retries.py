"""Retrying failed requests to S3, and explaining the failures that persist."""

import random
import time

from botocore import exceptions
from botocore.parsers import ResponseParserError

from dpipe_storage.backends.files import StoreError

FAILURES = (exceptions.BotoCoreError, exceptions.ClientError, ResponseParserError)
# Counted from a request's first failure.
RETRY_SECONDS = 60.0
# An address that has never answered is more likely mistyped than busy.
FIRST_CONTACT_SECONDS = 5.0
FIRST_WAIT_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 5.0
# Amazon answers a conditional put that races with another with 409, and asks for it to be sent again.
TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)
BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    ResponseParserError,
)
NO_CREDENTIALS = (exceptions.NoCredentialsError, exceptions.CredentialRetrievalError)


class Retries:
    """The attempts at one request."""

    def __init__(self, url: str, *, has_answered: bool) -> None:
        self._url = url
        self._has_answered = has_answered
        self._first_failure: float | None = None
        self._wait = FIRST_WAIT_SECONDS

    def wait_or_raise(self, error: Exception, key: str) -> None:
        """Wait before the next attempt, or give up. The service's message is omitted: it may quote a key."""
        status, code = answer_of(error)
        if status == 404 and code != "NoSuchBucket":
            raise FileNotFoundError(f"{key} is missing") from None
        if self._first_failure is None:
            self._first_failure = time.monotonic()
        is_unknown = not self._has_answered and isinstance(error, exceptions.ConnectionError)
        limit = FIRST_CONTACT_SECONDS if is_unknown else RETRY_SECONDS
        is_transient = (
            status in TRANSIENT_STATUSES or code == "RequestTimeout" or isinstance(error, BROKEN_CONNECTION)
        )
        if not is_transient or time.monotonic() - self._first_failure >= limit:
            raise StoreError(f"{self._url} {_problem(error)}.") from None
        # Workers that failed together must not retry together.
        time.sleep(self._wait * random.SystemRandom().uniform(0.5, 1))
        self._wait = min(2 * self._wait, LONGEST_WAIT_SECONDS)


def answer_of(error: Exception) -> tuple[int, str]:
    """Return the service's HTTP status and error code, or 0 and "" if it did not answer."""
    if not isinstance(error, exceptions.ClientError):
        return 0, ""
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, error.response.get("Error", {}).get("Code", "")


def _problem(error: Exception) -> str:
    status, code = answer_of(error)
    if code == "NoSuchBucket":
        return "has no bucket. Create the bucket, or check its name"
    if status == 507 or code == "QuotaExceeded":
        return "is full. Make room, for instance with `dpipe prune`, and run this again"
    if status in (401, 403) or "Token" in code:
        return "refuses the credentials in the environment. Check them and their permissions"
    if status == 501:
        return "is on a service that lacks a request that dpipe needs, such as conditional writes"
    if status in TRANSIENT_STATUSES:
        return f"is busy or failing: it answered {status} for {RETRY_SECONDS:g} seconds. Run this again later"
    if isinstance(error, NO_CREDENTIALS):
        return "needs credentials, and the role in the environment gave none. Check the role's variables"
    return "cannot be reached. Check the network, the credentials, AWS_REGION and AWS_ENDPOINT_URL"
