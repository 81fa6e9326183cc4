"""Servers that stand in for the three clouds. Each has the bucket "bucket", and yields its variables.

`make emulators` installs them. A test skips if its server is absent.
"""

import base64
import json
import os
import shutil
import socket
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import httpx
import pytest

from dpipe_storage.store import _files
from tests.servers import LOOPBACK, free_port, program, running, wait_for, without

INSTALLED = Path(__file__).parents[1] / ".emulators"
CLOUDS = ("AWS_", "AZURE_", "IDENTITY_", "MSI_", "GOOGLE_", "GCE_", "STORAGE_EMULATOR_")
KEY = "a-key-for-tests"
SECRET = "a-secret-for-tests"
AZURE_ACCOUNT = "tests"
AZURE_KEY = base64.b64encode(SECRET.encode()).decode()


def installed(name):
    places = os.pathsep.join([str(INSTALLED / "bin"), os.environ["PATH"]])
    return shutil.which(name, path=places) or pytest.skip(f"{name} is not installed: run `make emulators`")


@contextmanager
def clients_of(variables, cache):
    """The environment names this server, and no other service, until the block ends."""
    own = without(*CLOUDS) | variables | {"DPIPE_CACHE": str(cache), "no_proxy": LOOPBACK}
    _files.cache_clear()
    try:
        with patch.dict(os.environ, own, clear=True):
            yield
    finally:
        _files.cache_clear()


@contextmanager
def only_loopback():
    """Stop a request to any other host before it is sent, and fail."""
    find = socket.getaddrinfo
    others = []

    def guarded(host, *arguments, **keywords):
        if host not in (LOOPBACK, "localhost"):
            others.append(host)
            raise socket.gaierror(host)
        return find(host, *arguments, **keywords)

    with patch.object(socket, "getaddrinfo", guarded), patch.dict(os.environ, no_proxy="*"):
        yield
    assert not others


def s3_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }


@contextmanager
def moto(folder):
    port = free_port()
    with running(program("moto_server"), "-H", LOOPBACK, "-p", port, port=port, cwd=folder):
        httpx.put(f"http://{LOOPBACK}:{port}/bucket", trust_env=False).raise_for_status()
        yield s3_variables(f"http://{LOOPBACK}:{port}")


@contextmanager
def seaweedfs(folder, address=LOOPBACK, prefix=()):
    """`prefix` is a command that runs the server where it has that address, such as `ip netns exec NAME`."""
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = set()
    while len(ports) < 8:
        ports.add(free_port())
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    options = dict(zip(names, ports, strict=True)) | {
        "ip": address,
        "ip.bind": address,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 64,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    command = [installed("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    endpoint = f"http://{address}:{options['s3.port']}"
    # Its first write waits until a volume has joined. curl signs for S3, and can run behind the prefix.
    put = [*prefix, "curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "20", "--request", "PUT"]
    put += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{SECRET}"]
    put += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]

    def has_put(*arguments):
        with running(*put, *arguments) as request:
            return not request.wait()

    with running(*prefix, *command, cwd=folder, env=without(*CLOUDS)) as server:
        wait_for(lambda: has_put(f"{endpoint}/bucket"), server)
        wait_for(lambda: has_put("--data", "ready", f"{endpoint}/bucket/.ready"), server)
        yield s3_variables(endpoint)


@contextmanager
def azurite(folder):
    from azure.storage.blob import BlobServiceClient

    port = free_port()
    options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    command = [installed("azurite-blob"), "--blobHost", LOOPBACK, "--blobPort", port, *options]
    own = os.environ | {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with running(*command, port=port, cwd=folder, env=own):
        endpoint = f"http://{LOOPBACK}:{port}/{AZURE_ACCOUNT}"
        key = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
        BlobServiceClient(endpoint, key, use_env_settings=False).create_container("bucket")
        yield {
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": AZURE_ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
        }


@contextmanager
def fake_gcs_server(folder):
    port = free_port()
    options = [
        "-scheme",
        "http",
        "-host",
        LOOPBACK,
        "-port",
        port,
        "-backend",
        "memory",
        "-log-level",
        "error",
    ]
    with running(installed("fake-gcs-server"), *options, port=port, cwd=folder, env=without(*CLOUDS)):
        endpoint = f"http://{LOOPBACK}:{port}"
        httpx.post(f"{endpoint}/storage/v1/b", json={"name": "bucket"}, trust_env=False).raise_for_status()
        yield {"STORAGE_EMULATOR_HOST": endpoint, "GOOGLE_OAUTH_ACCESS_TOKEN": SECRET}
