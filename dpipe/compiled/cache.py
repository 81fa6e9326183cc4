"""Filling Numba's cache in a process of its own, and telling whether that has been done.

Compiling takes memory that is never given back, and holds the interpreter's lock for half a minute or more.
"""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from platformdirs import user_cache_path

# The kernels, and the files from which they take constants and records.
KERNEL_SOURCES = (
    "compiled/kernels/*.py",
    *(f"compiled/{name}.py" for name in ("pinned", "records")),
    *(f"rounds/{name}.py" for name in ("confidence", "novelty", "poll", "votes")),
    *(f"space/{name}.py" for name in ("guide", "points")),
)


@cache
def source_digest() -> str:
    package = Path(__file__).parents[1]
    files = sorted(file for pattern in KERNEL_SOURCES for file in package.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@dataclass(frozen=True)
class NumbaCache:
    package: str  # whose functions are compiled
    script: str  # the module that compiles them when it is run, and then calls `write_receipt`
    revision: str = ""

    def is_filled(self) -> bool:
        """Whether the files from `fill` are unchanged, and suit this Python and processor."""
        try:
            stamps = json.loads(self.receipt().read_bytes())
            return bool(stamps) and stamps == _stamps(map(Path, stamps))
        except (OSError, ValueError):
            return False

    def fill(self, output: int | None = None) -> None:
        command = [sys.executable, "-P", "-m", self.script]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def fill_quietly(self) -> None:
        """The other process may outlive this one, so it gets none of its pipes."""
        with suppress(OSError, subprocess.CalledProcessError):
            self.fill(output=subprocess.DEVNULL)

    def write_receipt(self, files: Iterable[Path]) -> None:
        # Without a receipt the next process only checks the cache again.
        with suppress(OSError):
            self.receipt().parent.mkdir(parents=True, exist_ok=True)
            self.receipt().write_text(json.dumps(_stamps(files)))

    def receipt(self) -> Path:
        """The list of Numba's cached files. Its name depends on all that Numba checks."""
        from llvmlite import binding as llvm

        package = importlib.util.find_spec(self.package)
        assert package is not None and package.origin is not None
        conditions = [
            sys.version,
            metadata.version("numba"),
            metadata.version("llvmlite"),
            llvm.get_host_cpu_name(),
            llvm.get_host_cpu_features().flatten(),
            [os.environ.get(f"NUMBA_{name}") for name in ("CACHE_DIR", "CPU_NAME", "CPU_FEATURES")],
            _stamps(sorted(Path(package.origin).parent.glob("*.py"))),
            self.revision,
        ]
        name = hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:16]
        folder = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("dpipe")
        return Path(folder, f"{self.package}-{name}.json")


def _stamps(files: Iterable[Path]) -> dict[str, list[int]]:
    return {str(file): [file.stat().st_size, file.stat().st_mtime_ns] for file in files}
