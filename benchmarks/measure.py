"""Time and peak memory of a command, and tables of results."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SAMPLE_SECONDS = 0.25
DPIPE = str(Path(sys.executable).with_name("dpipe"))


@dataclass(frozen=True)
class Measured:
    result: dict[str, Any]  # the JSON object on the command's last line
    seconds: float
    # Peak resident bytes: of the command's own process, of its largest child, and of all at once.
    driver: int
    worker: int
    total: int
    children: int  # that ever held over 100 MB: the workers, Prefect's server and any restarted worker


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = psutil.Popen([str(part) for part in command], stdout=out, stderr=log)
        peaks: dict[int, int] = {}
        total = 0
        while process.poll() is None:
            with suppress(psutil.Error, OSError, StopIteration):
                family = [process, *process.children(recursive=True)]
                total = max(total, sum(member.memory_info().rss for member in family))
                peaks |= {member.pid: _high_water(member.pid) for member in family}
            with suppress(psutil.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        out.seek(0)
        log.seek(0)
        lines = out.read().splitlines()
        if process.returncode or not lines:
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()[-3000:]}")
    driver = peaks.pop(process.pid, 0)
    large = sum(peak > 1e8 for peak in peaks.values())
    return Measured(json.loads(lines[-1]), seconds, driver, max(peaks.values(), default=0), total, large)


def _high_water(pid: int) -> int:
    """Linux keeps the true peak, which sampling would miss."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("VmHWM")).split()[1])


@contextmanager
def peak_disk(stored_bytes: Callable[[], int]) -> Iterator[Callable[[], int]]:
    """Sample the bytes of a store together with those of the child processes' nameless scratch files."""
    sizes = [0]
    has_ended = threading.Event()

    def sample() -> None:
        seconds = 0.0
        # Listing a large store takes a while, and must leave the processors to what is measured.
        while not has_ended.wait(max(SAMPLE_SECONDS, 30 * seconds)):
            started = time.perf_counter()
            sizes.append(stored_bytes() + _nameless_bytes())
            seconds = time.perf_counter() - started

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield lambda: max(sizes)
    finally:
        has_ended.set()
        thread.join()
    sizes.append(stored_bytes())


def _nameless_bytes() -> int:
    sizes = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError):
            for descriptor in Path(f"/proc/{child.pid}/fd").iterdir():
                with suppress(OSError):
                    if not (status := descriptor.stat()).st_nlink:
                        sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print("|---" * len(cells) + "|")


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
