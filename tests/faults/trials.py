"""One fault in one operation, the recovery that a user would carry out, and the checks after each."""

import logging
import re
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from traceback import format_exc
from unittest.mock import patch

import dpipe
from dpipe.living.mend import mend
from dpipe.living.verify import verify
from dpipe_storage.store import MEND, REFIT, RESTORE
from tests.faults.backends import InBucket, InFolder
from tests.faults.history import live
from tests.faults.injection import FAULTS, ON_FILES, Injector, aimed
from tests.faults.model import Prune, Refit, Rollback
from tests.faults.reading import require
from tests.s3 import mock_s3

# A re-fit and a bucket cost the most time.
OPERATIONS = {"add": 7, "withdraw": 6, "re-fit": 2, "rollback": 4, "prune": 6, "compact": 5}
BACKENDS = {"folder": 4, "S3": 1}
# The other trials on S3 move to a folder once the operation has run and the store has been read.
WHOLLY_ON_S3 = 0.1
CHANCE = re.compile(rb'[-.][0-9a-f]{8}\b|"crc32c": [0-9]+|"20[-0-9]{8}T[:.0-9]+Z"')
# These only save time, and a store need not have them.
OPTIONAL = ("checkpoints/", "indexes/")


@dataclass(frozen=True)
class Trial:
    number: int
    operation: str
    fault: str
    backend: str
    failure: str | None = None


class Harness:
    def __init__(self, seed, folder, server):
        self._seed = seed
        self._backends = {each.name: each for each in (InFolder(folder), InBucket(server))}
        self._steps, self._reader = live(folder, self._backends["folder"], Random(seed))
        self._calls = {}
        self.checked = {}  # the model of each state that a failing call has left

    def trial(self, number, operation=None, fault=None, backend=None):
        """It depends only on the seed and its number, but for the order of threads."""
        random = Random(f"{self._seed} {number}")
        drawn = [random.choices(list(shares), shares.values())[0] for shares in (OPERATIONS, BACKENDS)]
        trial = Trial(number, operation or drawn[0], fault or random.choice(FAULTS), backend or drawn[1])
        step = random.choice([step for step in self._steps if step.operation.name == trial.operation])
        run = self._with_damage if trial.fault in ON_FILES else self._with_failing_call
        try:
            run(step, trial.fault, self._backends[trial.backend], random)
        except Exception:
            return replace(trial, failure=f"{step.operation}\n{format_exc()}")
        return trial

    def _with_failing_call(self, step, fault, backend, random):
        operation = step.operation
        injector = aimed(fault, self._calls_of(step, backend), random)
        backend.load(step.files)
        with backend.injecting(injector, random):
            error = _error_of(operation, backend.location)
        require(injector.has_struck, f"{injector.target} never came")
        with _explained(f"after a fault at {injector.target}, which gave {error!r}"):
            model = operation.after(step.model)
            # A live process must not report a failure of what it has done. A prune says what it will delete.
            is_open = "kill" in fault or "may have been made" in str(error) or isinstance(operation, Prune)
            allowed = [model] if error is None else [step.model, model] if is_open else [step.model]
            state = step, backend, error is None, _outline(backend.files(), step.files)
            if self.checked.get(state) in allowed:
                return
            model = self._reader.check(backend.location, allowed)
            location = self._continued(backend, random).location
            _require_sound(location)
            if error is not None:
                self._finish(location, operation, model)
            self.checked[state] = model

    def _with_damage(self, step, fault, backend, random):
        key = _some_file([key for key in step.files if not key.startswith(step.unused)], random)
        files = {name: data for name, data in step.files.items() if name != key}
        if fault == "flipped file":
            files[key] = _flipped(step.files[key], random)
        operation = step.operation
        with _explained(f"with the {fault} {key}"):
            backend.load(files)
            named = [each["key"] for each in verify(self._continued(backend, random).location)["problems"]]
            is_named = any(f"{key}/".startswith(f"{each}/") for each in named)
            require(is_named or (key not in files and key.startswith(OPTIONAL)), f"verify names {named}")
            error = _error_of(operation, backend.location)
            require(error is None or isinstance(error, dpipe.StoreError), f"{error!r} names no mend")
            done = operation.after(step.model)
            # A prune deletes versions before it reads the batches that have withdrawn rows.
            allowed = (
                [done] if not error else [step.model, done] if isinstance(operation, Prune) else [step.model]
            )
            model = self._reader.check(backend.location, allowed, is_damaged=True)
            backend = self._continued(backend, random)
            model = _mended(backend, step.files, model)
            is_possible = not isinstance(operation, Rollback) or operation.version not in model.pruned
            self._finish(backend.location, operation if error and is_possible else None, model)

    def _finish(self, location, operation, model):
        """Run what failed again, and prune what it has left, as if days later."""
        if operation is not None:
            operation.run(location)
            model = operation.after(model)
        with patch("dpipe_storage.prune.UNFINISHED", timedelta(0)):
            Prune(keep=model.versions).run(location)
        self._reader.check(location, [model])
        _require_sound(location)

    def _continued(self, backend, random):
        folder = self._backends["folder"]
        if backend is folder or random.random() < WHOLLY_ON_S3:
            return backend
        folder.load(backend.files())
        return folder

    def _calls_of(self, step, backend):
        if (step, backend) not in self._calls:
            injector = Injector()
            backend.load(step.files)
            with backend.injecting(injector, Random(0)):
                step.operation.run(backend.location)
            self._calls[step, backend] = injector.calls
        return self._calls[step, backend]


@contextmanager
def harness(seed):
    with (
        TemporaryDirectory() as folder,
        mock_s3(Path(folder, "cache")) as server,
        patch("dpipe_storage.log.ENTRIES_PER_CHECKPOINT", 3),
        patch.object(logging.getLogger("dpipe"), "disabled", True),
    ):
        yield Harness(seed, Path(folder), server)


def _error_of(operation, location):
    try:
        operation.run(location)
    except OSError as error:
        return error
    return None


@contextmanager
def _explained(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def _require_sound(location):
    problems = verify(location)["problems"]
    require(not problems, f"verify finds {problems}")


def _some_file(files, random):
    """Each sort of file is as likely as any other."""
    sorts = {}
    for key in sorted(files):
        sort = key.partition("/")[0], re.sub(r".*/(zarr|c)\..*|.*", r"\1", key, count=1)
        sorts.setdefault(sort, []).append(key)
    keys = sorts[random.choice(sorted(sorts))]
    # The loss of a log's last file is the hardest to see.
    return keys[-1] if random.random() < 0.3 else random.choice(keys)


def _flipped(data, random):
    flipped = bytearray(data)
    flipped[random.randrange(len(data))] ^= 1 << random.randrange(8)
    return bytes(flipped)


def _outline(files, before):
    """How the files differ from those before, but for their random names, their times and so their seals."""
    changed = [
        (key.encode(), data) for key, data in files.items() if key not in before or before[key] != data
    ]
    blanked = sorted((CHANCE.sub(b"", key), CHANCE.sub(b"", data)) for key, data in changed)
    return hash((*blanked, *sorted(before.keys() - files.keys())))


def _mended(backend, backup, model):
    """Do what `verify` says."""
    problems = verify(backend.location)["problems"]
    mends = {each["mend"] for each in problems}
    require(mends <= {RESTORE, REFIT, MEND}, f"verify asks for {mends}")
    for key in (each["key"] for each in problems if each["mend"] == RESTORE):
        require(re.fullmatch(r"batches/.*/c[.0-9]+", key), f"{key} should need no backup")
        backend.put(key, backup[key])
    if REFIT in mends:
        Refit(full=True).run(backend.location)
        model = Refit(full=True).after(model)
    if mends & {REFIT, MEND}:
        found = mend(backend.location)
        require(found["sound"], f"the mend leaves {found['problems']}")
        damaged = {number for each in problems for number in each["versions"]}
        model = replace(model, pruned=model.pruned | damaged)
    return model
