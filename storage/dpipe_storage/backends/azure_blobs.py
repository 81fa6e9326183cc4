"""Azure Blob Storage, through Microsoft's client. The environment names the account."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import requests
from azure import identity
from azure.core import MatchConditions, exceptions
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.storage.blob import BlobPrefix, BlobProperties, BlobServiceClient

from dpipe_storage.backends import service
from dpipe_storage.backends.files import Stat, StoreError
from dpipe_storage.backends.service import Environment, Failure, ListingPage, Service

ACCOUNT = "AZURE_STORAGE_ACCOUNT_NAME"
CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"
SOURCES = (
    ("connection string", (CONNECTION_STRING,)),
    ("key", ("AZURE_STORAGE_ACCOUNT_KEY",)),
    ("signature", ("AZURE_STORAGE_SAS_TOKEN",)),
    ("workload", ("AZURE_FEDERATED_TOKEN_FILE",)),
    ("principal", ("AZURE_CLIENT_SECRET", "AZURE_TENANT_ID")),
    ("managed", ("IDENTITY_ENDPOINT", "IDENTITY_HEADER")),
    ("managed", ("AZURE_POD_IDENTITY_AUTHORITY_HOST",)),
)
FAILURES = {"BlobAlreadyExists": Failure(412), "ContainerNotFound": Failure(404, "no bucket")}


class AzureService(Service):
    VARIABLES = ("AZURE_", "IDENTITY_")
    SETTINGS = f"the credentials, {ACCOUNT} and AZURE_STORAGE_ENDPOINT"

    def __init__(self, environment: Environment) -> None:
        is_public = service.is_switched_on(environment, "AZURE_SKIP_SIGNATURE")
        source = "public" if is_public else service.credential_source(environment, SOURCES, "az")
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=service.CONNECTIONS))
        options: dict[str, Any] = {
            "session": session,
            "retry_total": 0,
            "connection_timeout": service.STALL_SECONDS,
            "read_timeout": service.STALL_SECONDS,
        }
        try:
            if source == "connection string":
                self._client = BlobServiceClient.from_connection_string(
                    environment[CONNECTION_STRING], **options
                )
            else:
                account = _needed(environment, ACCOUNT)
                endpoint = environment.get(
                    "AZURE_STORAGE_ENDPOINT", f"https://{account}.blob.core.windows.net"
                )
                self._client = BlobServiceClient(endpoint, _credential(source, environment), **options)
        except ValueError:
            # The library's message may quote a secret.
            raise StoreError(
                "The AZURE_ variables are malformed. Copy them again, and see docs/how-to/buckets.md."
            ) from None

    @staticmethod
    def failure_of(error: Exception) -> Failure | None:
        match error:
            case identity.CredentialUnavailableError():
                return Failure(cause="no role")
            case exceptions.ClientAuthenticationError():
                return Failure(cause="refused")
            case exceptions.HttpResponseError(status_code=int(status)) if status >= 300:
                code = getattr(error, "error_code", "")
                return FAILURES.get(getattr(code, "value", code), Failure(status))
            case exceptions.ServiceRequestError():
                return Failure(cause="no connection")
            case exceptions.ServiceResponseError() | exceptions.HttpResponseError():
                return Failure(cause="broken")
        return Failure() if isinstance(error, exceptions.AzureError) else None

    def stat(self, bucket: str, key: str) -> Stat:
        blob = self._client.get_blob_client(bucket, key).get_blob_properties()
        if _is_folder(blob):
            raise FileNotFoundError(key)
        return _stat(blob)

    def get(self, bucket: str, key: str, start: int, stop: int | None, tag: str) -> Iterator[bytes]:
        span: dict[str, Any] = {"offset": start, "length": stop and stop - start} if start or stop else {}
        blob = self._client.get_blob_client(bucket, key)
        yield from blob.download_blob(**span, **_condition(tag), decompress=False).chunks()

    def put(self, bucket: str, key: str, file: BinaryIO, size: int, *, if_absent: bool) -> None:
        self._client.get_blob_client(bucket, key).upload_blob(file, length=size, overwrite=not if_absent)

    def delete(self, bucket: str, key: str, tag: str) -> None:
        self._client.get_blob_client(bucket, key).delete_blob(**_condition(tag))

    def page(self, bucket: str, prefix: str, delimiter: str | None, token: str | None) -> ListingPage:
        container = self._client.get_container_client(bucket)
        if delimiter:
            pages: Any = container.walk_blobs(prefix or None, ["metadata"], delimiter).by_page(token)
        else:
            pages = container.list_blobs(prefix or None, ["metadata"]).by_page(token)
        found = list(next(pages))
        blobs = [each for each in found if not isinstance(each, BlobPrefix) and not _is_folder(each)]
        folders = [each.name for each in found if isinstance(each, BlobPrefix)]
        return ListingPage({blob.name: _stat(blob) for blob in blobs}, folders, pages.continuation_token)


def _credential(source: str, environment: Environment) -> Any:
    if source == "public":
        return None
    if source == "key":
        return AzureNamedKeyCredential(environment[ACCOUNT], environment["AZURE_STORAGE_ACCOUNT_KEY"])
    if source == "signature":
        return AzureSasCredential(environment["AZURE_STORAGE_SAS_TOKEN"])
    if source == "managed":
        return identity.ManagedIdentityCredential(client_id=environment.get("AZURE_CLIENT_ID"))
    tenant = _needed(environment, "AZURE_TENANT_ID")
    client = _needed(environment, "AZURE_CLIENT_ID")
    if source == "workload":
        return identity.WorkloadIdentityCredential(tenant_id=tenant, client_id=client)
    return identity.ClientSecretCredential(tenant, client, environment["AZURE_CLIENT_SECRET"])


def _needed(environment: Environment, name: str) -> str:
    if name not in environment:
        raise StoreError(f"az:// also needs {name}. Set it, here and on every worker.")
    return environment[name]


def _condition(tag: str) -> dict[str, Any]:
    return {"etag": f'"{tag}"', "match_condition": MatchConditions.IfNotModified} if tag else {}


def _is_folder(blob: BlobProperties) -> bool:
    """An account with a hierarchical namespace shows each folder as an empty blob of the folder's name."""
    return any(name.lower() == "hdi_isfolder" for name in blob.metadata or ())


def _stat(blob: BlobProperties) -> Stat:
    # A listing gives the tag without its quotes.
    return Stat(blob.size, blob.last_modified.timestamp(), blob.etag.strip('"'))
