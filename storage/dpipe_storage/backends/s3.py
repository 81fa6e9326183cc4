"""Amazon's S3 and the services like it, through botocore."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, BinaryIO

import botocore.session
from botocore import UNSIGNED, credentials, exceptions, handlers
from botocore.config import Config
from botocore.parsers import ResponseParserError
from botocore.utils import InstanceMetadataFetcher

from dpipe_storage.backends import service
from dpipe_storage.backends.files import PIECE_BYTES, Stat
from dpipe_storage.backends.service import Cause, Environment, Failure, ListingPage, Service

ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
SOURCES = (
    ("keys", ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")),
    ("web identity", ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")),
    ("container", ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",)),
    ("container", ("AWS_CONTAINER_CREDENTIALS_FULL_URI",)),
    ("instance", ("AWS_METADATA_ENDPOINT",)),
)
# One request holds at most 5 GB, so a larger file goes in parts. There may be 10,000 of them.
LARGEST_PUT_BYTES = 1 << 30
PART_BYTES = 64 << 20
CAUSES: dict[str, Cause] = {"NoSuchBucket": "no bucket", "QuotaExceeded": "full", "RequestTimeout": "broken"}


class S3Service(Service):
    VARIABLES = ("AWS_",)
    SETTINGS = "the credentials, AWS_REGION and AWS_ENDPOINT_URL"

    def __init__(self, environment: Environment) -> None:
        is_public = service.is_switched_on(environment, "AWS_SKIP_SIGNATURE")
        source = None if is_public else service.credential_source(environment, SOURCES, "s3")
        # These keep botocore from reading ~/.aws, and from asking a metadata service for the region.
        fixed = {
            "profile": None,
            "config_file": os.devnull,
            "credentials_file": os.devnull,
            "defaults_mode": "legacy",
            "region": environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION") or "us-east-1",
        }
        session = botocore.session.Session({name: (None, None, value, None) for name, value in fixed.items()})
        providers = [_provider(source, environment, session)] if source else []
        session.register_component("credential_provider", credentials.CredentialResolver(providers))
        config = Config(
            signature_version=UNSIGNED if is_public else "s3v4",
            connect_timeout=service.STALL_SECONDS,
            read_timeout=service.STALL_SECONDS,
            max_pool_connections=service.CONNECTIONS,
            retries={"total_max_attempts": 1},
            # The files have checksums of their own, and some services refuse Amazon's newer ones.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        endpoint = next(filter(None, map(environment.get, ENDPOINTS)), None)
        self._client = session.create_client("s3", endpoint_url=endpoint, config=config)
        # Waiting for "100 Continue" before each body would double the round trips of a put.
        self._client.meta.events.unregister("before-call.s3", handlers.add_expect_header)

    @staticmethod
    def failure_of(error: Exception) -> Failure | None:
        match error:
            case exceptions.ClientError():
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
                code = error.response.get("Error", {}).get("Code", "")
                return Failure(status, "refused" if "Token" in code else CAUSES.get(code, "other"))
            case exceptions.ConnectionError():
                return Failure(cause="no connection")
            case exceptions.HTTPClientError() | exceptions.IncompleteReadError() | ResponseParserError():
                return Failure(cause="broken")
            case exceptions.NoCredentialsError() | exceptions.CredentialRetrievalError():
                return Failure(cause="no role")
        return Failure() if isinstance(error, exceptions.BotoCoreError) else None

    def stat(self, bucket: str, key: str) -> Stat:
        answer = self._client.head_object(Bucket=bucket, Key=key)
        return Stat(answer["ContentLength"], answer["LastModified"].timestamp(), answer.get("ETag", ""))

    def get(self, bucket: str, key: str, start: int, stop: int | None, tag: str) -> Iterator[bytes]:
        span = service.range_header(start, stop)
        answer = self._client.get_object(Bucket=bucket, Key=key, **_given(Range=span, IfMatch=tag))
        with closing(answer["Body"]) as body:
            yield from body.iter_chunks(PIECE_BYTES)

    def put(self, bucket: str, key: str, file: BinaryIO, size: int, *, if_absent: bool) -> None:
        target = {"Bucket": bucket, "Key": key}
        condition = {"IfNoneMatch": "*"} if if_absent else {}
        if size <= LARGEST_PUT_BYTES:
            self._client.put_object(**target, **condition, Body=file)
            return
        target["UploadId"] = self._client.create_multipart_upload(**target)["UploadId"]
        try:
            parts = []
            for number, data in enumerate(iter(lambda: file.read(PART_BYTES), b""), 1):
                answer = self._client.upload_part(**target, PartNumber=number, Body=data)
                parts.append({"PartNumber": number, "ETag": answer["ETag"]})
            self._client.complete_multipart_upload(**target, **condition, MultipartUpload={"Parts": parts})
        except BaseException:
            # Parts that are left are billed for.
            with suppress(exceptions.BotoCoreError, exceptions.ClientError):
                self._client.abort_multipart_upload(**target)
            raise

    def delete(self, bucket: str, key: str, tag: str) -> None:
        self._client.delete_object(Bucket=bucket, Key=key, **_given(IfMatch=tag))

    def page(self, bucket: str, prefix: str, delimiter: str | None, token: str | None) -> ListingPage:
        answer = self._client.list_objects_v2(
            Bucket=bucket, Prefix=prefix, **_given(Delimiter=delimiter, ContinuationToken=token)
        )
        objects = {
            each["Key"]: Stat(each["Size"], each["LastModified"].timestamp(), each.get("ETag", ""))
            for each in answer.get("Contents", ())
        }
        folders = [each["Prefix"] for each in answer.get("CommonPrefixes", ())]
        return ListingPage(
            objects, folders, answer["NextContinuationToken"] if answer.get("IsTruncated") else None
        )


def _given(**parameters: str | None) -> dict[str, str]:
    return {name: value for name, value in parameters.items() if value}


def _provider(source: str, environment: Environment, session: Any) -> Any:
    if source == "keys":
        return credentials.EnvProvider(environment)
    if source == "web identity":
        return credentials.AssumeRoleWithWebIdentityProvider(dict, session.create_client, "default")
    if source == "container":
        return credentials.ContainerProvider(environment)
    fetcher = InstanceMetadataFetcher(service.STALL_SECONDS, 3, base_url=environment["AWS_METADATA_ENDPOINT"])
    return credentials.InstanceMetadataProvider(fetcher)
