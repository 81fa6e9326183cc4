"""A user's script whose fit never ends, so that a test can stop it at a known place."""

import os
import signal
import subprocess
import sys

from tests.servers import running, survivors, wait_for

# The workers import it too. Whichever reaches the neighbours' stage writes there until it is stopped.
SCRIPT = """
import itertools, sys, time
from pathlib import Path

import dpipe
from dpipe.stages.neighbors import stage as neighbors
from dpipe_app.cli.main import main

write_array = neighbors.write_array

def write_for_ever(store, key, *arguments):
    for number in itertools.count():
        write_array(store, f"{{key}}{{number}}", *arguments)
        Path("stalled").touch()
        time.sleep(0.1)

neighbors.write_array = write_for_ever

if __name__ == "__main__":
    {call}
"""


def stop_midway(folder, call, send, environment=os.environ, stdin=subprocess.DEVNULL):
    """The exit status and the error text, once `send(pid)` has ended the script and left nothing behind."""
    (folder / "script.py").write_text(SCRIPT.format(call=call))
    (scratch := folder / "scratch").mkdir()
    options = {"cwd": folder, "env": environment | {"TMPDIR": str(scratch)}, "start_new_session": True}
    # A test run in the background inherits an ignored SIGINT or SIGHUP, and would hand that on.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        (folder / "log").open("w") as log,
        running(sys.executable, "script.py", stdin=stdin, stderr=log, **options) as process,
    ):
        wait_for((folder / "stalled").exists, process)
        family = process.children(recursive=True)
        assert list(scratch.iterdir())
        send(process.pid)
        status = process.wait(120)
        assert not survivors(family)
    assert not list(scratch.iterdir())
    assert not list(folder.glob("store/stages/neighbors-*"))
    return status, (folder / "log").read_text()
