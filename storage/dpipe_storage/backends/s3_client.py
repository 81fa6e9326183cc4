"""An S3 client that takes its settings from the environment, and contacts only the services named there.

botocore is used because it has no threads of its own, so a forked process can make a new client.
"""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import botocore.session
from botocore import UNSIGNED, credentials, handlers
from botocore.config import Config
from botocore.utils import InstanceMetadataFetcher

from dpipe_storage.backends.files import StoreError

ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# Each source of credentials, in the order in which they are looked for, and the variables that it needs.
SOURCES = (
    ("keys", ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")),
    ("web identity", ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")),
    ("container", ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",)),
    ("container", ("AWS_CONTAINER_CREDENTIALS_FULL_URI",)),
    ("instance", ("AWS_METADATA_ENDPOINT",)),
)
CONNECTIONS = 32
# A request is sent again after this many seconds without a byte. A slow transfer may take any time.
STALL_SECONDS = 10


def credential_source(environment: Mapping[str, str]) -> str:
    """Name the source of credentials. Half a set is refused, as the next source is another identity."""
    if environment.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "yes", "y", "on"):
        return "none"
    for source, names in SOURCES:
        given = [name for name in names if environment.get(name)]
        lacking = [name for name in names if name not in given]
        if not lacking:
            return source
        if given:
            raise StoreError(
                f"{given[0]} is set, but {lacking[0]} is not. S3 needs both, here and on every worker."
            )
    raise StoreError(
        "A store on S3 needs credentials in the environment, here and on every worker. Set "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or see docs/how-to/s3.md for roles."
    )


def shared_client() -> Any:
    """Return this process's client. Making one takes a tenth of a second, and a team opens many stores."""
    return _client(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_") and item[1]))


@lru_cache(maxsize=1)
def _client(variables: frozenset[tuple[str, str]]) -> Any:
    environment = dict(variables)
    source = credential_source(environment)
    region = environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION") or "us-east-1"
    # These keep botocore from reading ~/.aws, and from asking a metadata service for the region.
    fixed = {
        "profile": None,
        "config_file": os.devnull,
        "credentials_file": os.devnull,
        "defaults_mode": "legacy",
        "region": region,
    }
    session = botocore.session.Session({name: (None, None, value, None) for name, value in fixed.items()})
    providers = [] if source == "none" else [_provider(source, environment, session)]
    session.register_component("credential_provider", credentials.CredentialResolver(providers))
    config = Config(
        signature_version=UNSIGNED if source == "none" else "s3v4",
        connect_timeout=STALL_SECONDS,
        read_timeout=STALL_SECONDS,
        max_pool_connections=CONNECTIONS,
        # s3_retries.py has the one policy, which also covers a download that breaks off.
        retries={"total_max_attempts": 1},
        # The files have checksums of their own, and some services refuse Amazon's newer ones.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    endpoint = next(filter(None, map(environment.get, ENDPOINTS)), None)
    client = session.create_client("s3", endpoint_url=endpoint, config=config)
    # Waiting for "100 Continue" before each body would double the round trips of a put.
    client.meta.events.unregister("before-call.s3", handlers.add_expect_header)
    return client


# A child must not share its parent's connections.
os.register_at_fork(after_in_child=_client.cache_clear)


def _provider(source: str, environment: dict[str, str], session: Any) -> Any:
    if source == "keys":
        return credentials.EnvProvider(environment)
    if source == "web identity":
        return credentials.AssumeRoleWithWebIdentityProvider(dict, session.create_client, "default")
    if source == "container":
        return credentials.ContainerProvider(environment)
    fetcher = InstanceMetadataFetcher(STALL_SECONDS, 3, base_url=environment["AWS_METADATA_ENDPOINT"])
    return credentials.InstanceMetadataProvider(fetcher)
