"""An estimator's temporary store lasts as long as any process has the estimator, and no longer."""

import copy
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from dpipe.shared_folder import SharedFolder
from dpipe.sklearn import ExperienceClassifier

X = np.random.default_rng(0).random((40, 2))
Y = (X[:, 0] > 0.5).astype(int)
# Nothing is decided before the fork, so each process must still read the store's files.
SERVER = """
import gc, os, pickle, sys

estimator, X = pickle.loads(sys.stdin.buffer.read())
gone, alive = os.pipe()
is_child = os.fork() == 0
if is_child == (sys.argv[1] == "child"):
    if sys.argv[2] == "collects":
        del estimator
        gc.collect()
    sys.exit()
os.close(alive)
os.read(gone, 1)
print(estimator.predict(X).tolist())
"""


@pytest.fixture(scope="module")
def fitted():
    return ExperienceClassifier(method="paper", epsilons=[1.0], levels=[1], n_components=2).fit(X, Y)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(("first", "how"), [("child", "exits"), ("parent", "exits"), ("parent", "collects")])
def test_it_decides_after_the_other_side_of_a_fork_has_gone(fitted, temporary, first, how):
    command = [sys.executable, "-c", SERVER, first, how]
    done = subprocess.run(command, input=pickle.dumps((fitted, X)), capture_output=True, check=True)
    assert done.stdout.decode().strip() == str(fitted.predict(X).tolist()), done.stderr.decode()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_outlives_its_original(fitted, temporary, duplicate):
    original = pickle.loads(pickle.dumps(fitted))
    other = duplicate(original)
    del original
    assert (other.predict(X) == fitted.predict(X)).all()
    del other
    assert not list(temporary.iterdir())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_folder_whose_last_user_died_is_removed_by_the_next(temporary):
    in_use = SharedFolder()
    if (child := os.fork()) == 0:
        _ = SharedFolder()
        os._exit(0)
    os.waitpid(child, 0)
    assert len(list(temporary.iterdir())) == 2
    later = SharedFolder()
    assert set(temporary.iterdir()) == {in_use.path, later.path}
