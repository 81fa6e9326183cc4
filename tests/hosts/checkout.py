"""A host that runs this checkout's code, with this process's Python."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from dpipe.query.serving.opening import open_served
from dpipe_storage.store import Store
from tests.hosts.image import PATH, PROJECT
from tests.servers import PATIENCE_SECONDS

# The last has the compiled kernels' receipt, without which a host would compile them again.
CODE = (PROJECT, sys.prefix, sys.base_prefix, os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("dpipe"))
INHERITED = ("HOME", "XDG_CACHE_HOME", "NUMBA_", "OPENBLAS_", "OMP_", "LD_LIBRARY_PATH")
VARIABLES = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)} | {
    "PATH": PATH,
    "PYTHONPATH": f"{PROJECT}:{PROJECT}/flows:{PROJECT}/storage",
}
CALL = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"


def add_host(network, name):
    host = network.add(name)
    for folder in sorted(map(Path, CODE)):
        if folder.exists() and not host.path(folder).exists():
            host.borrow(folder)
    return host


def run_on(host, variables, *words, given=b""):
    options = {"env": VARIABLES | variables, "timeout": 2 * PATIENCE_SECONDS}
    result = subprocess.run(host.command(*words), input=given, capture_output=True, check=False, **options)
    assert not result.returncode, result.stderr.decode()
    return result.stdout


def call_on(host, variables, call):
    return pickle.loads(run_on(host, variables, sys.executable, "-c", CALL, given=pickle.dumps(call)))


def served_version(store):
    return open_served(Store.open(store), None).version
