"""Real servers on loopback, each in a process of its own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 400


def program(name):
    return Path(sys.executable).with_name(name)


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def without(*prefixes):
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def wait_for(condition, *processes):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline and all(process.poll() is None for process in processes)
        time.sleep(0.3)
    return result


def listens(port):
    with suppress(OSError), socket.create_connection((LOOPBACK, port)):
        return True
    return False


def survivors(processes):
    return [each for each in psutil.wait_procs(processes, timeout=15)[1] if each.status() != "zombie"]


@contextmanager
def running(*command, port=None, **options):
    options = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    } | options
    process = psutil.Popen([str(word) for word in command], **options)
    try:
        wait_for(lambda: port is None or listens(port), process)
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
