"""A folder and a bucket, into which a store is loaded from its files' bytes, and faults are injected."""

import errno
import itertools
import os
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

WRITES = ("link", "replace", "unlink", "rmdir", "mkdir", "fsync")
READS = ("stat", "listdir", "scandir", "open")
TAKE_SPACE = ("write_bytes", "link", "mkdir")

# dpipe keeps what it has read by the store's address, as a new process would not.
_new_names = (f"store-{number}" for number in itertools.count())


class InFolder:
    name = "folder"

    def __init__(self, parent):
        self._parent = Path(parent).resolve() / "stores"
        self.location = None

    def load(self, files):
        shutil.rmtree(self._parent, ignore_errors=True)
        self.location = str(self._parent / next(_new_names))
        for key, data in files.items():
            self.put(key, data)

    def put(self, key, data):
        path = Path(self.location, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def files(self):
        paths = (path for path in Path(self.location).rglob("*") if path.is_file())
        return {path.relative_to(self.location).as_posix(): path.read_bytes() for path in paths}

    @contextmanager
    def injecting(self, injector, random):
        latest = threading.local()

        def wrapped(name, real):
            def call(first=".", *arguments, **options):
                # A descriptor, or a name relative to one, belongs to the path that the thread used last.
                if not isinstance(first, int) and Path(os.fsdecode(first)).is_absolute():
                    latest.path = str(first)
                key = getattr(latest, "path", "").partition(f"{self.location}/")[2]
                is_read = name in READS
                fate = injector.fate_of(key, not is_read) if key else None
                return _meet(fate, name, lambda: real(first, *arguments, **options), first)

            return call

        with ExitStack() as stack:
            for owner, name in [*((os, name) for name in WRITES + READS), (Path, "write_bytes")]:
                stack.enter_context(patch.object(owner, name, wrapped(name, getattr(owner, name))))
            read, write = wrapped("open", Path.open), Path.open

            def open_file(path, mode="r", *arguments, **options):
                return (read if mode == "rb" else write)(path, mode, *arguments, **options)

            stack.enter_context(patch.object(Path, "open", open_file))
            yield


def _meet(fate, name, call, path):
    if fate is None or (fate == "full disk" and name not in TAKE_SPACE):
        return call()
    if fate == "repeated request":
        # As NFS does when an answer is late.
        call()
        return call()
    if fate == "full disk":
        if name == "mkdir" and Path(path).is_dir():
            return call()
        if name == "write_bytes":
            path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if fate in ("kill after", "lost request") and name not in READS:
        call()
    raise OSError(errno.EIO, os.strerror(errno.EIO))


class InBucket:
    name = "S3"

    def __init__(self, server):
        self._server = server
        self._prefix = None
        self.location = None

    def load(self, files):
        self._server.objects.clear()
        shutil.rmtree(os.environ["DPIPE_CACHE"], ignore_errors=True)
        self._prefix = next(_new_names)
        self.location = f"s3://bucket/{self._prefix}"
        for key, data in files.items():
            self.put(key, data)
            # The folder markers that copying tools make.
            for folder in Path(self._prefix, key).parents[:-1]:
                self._server.put(f"{folder.as_posix()}/", b"")

    def put(self, key, data):
        self._server.put(f"{self._prefix}/{key}", data)

    def files(self):
        objects = dict(self._server.objects).items()
        return {key.partition("/")[2]: data for key, (data, _) in objects if not key.endswith("/")}

    @contextmanager
    def injecting(self, injector, random):
        # The client tries again after all of these but 400 and 403.
        answers = {
            "failed request": random.choice([400, 409, 500, 503]),
            "lost request": random.choice(["drop", "lose", "cut"]),
            "repeated request": random.choice(["repeat", "echo"]),
            "kill before": 403,
            "kill after": "lose",
            "dead": 403,
        }

        def interfere(method, key):
            fate = injector.fate_of(key.removeprefix(f"{self._prefix}/"), method in ("PUT", "DELETE"))
            return 507 if fate == "full disk" and method == "PUT" else answers.get(fate)

        with patch.object(self._server, "interfere", interfere):
            yield
        self._server.deliver_echoes()
