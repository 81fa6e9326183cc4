from datetime import timedelta

import numpy as np
import pytest

import dpipe
from dpipe.living import upkeep
from dpipe.living.verify import verify
from dpipe_storage.arrays import write_array
from dpipe_storage.attachments import attach, attached
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import fit_here
from tests.tables import mixed


def test_an_attachment_is_replaced_verified_and_pruned_with_its_version(tmp_path, monkeypatch):
    location = str(fit_here(tmp_path / "store", mixed(60)))
    store = Store.open(location)

    def build(folder):
        write_array(store, f"{folder}/values", np.arange(5), ["node"])
        return folder

    first, second, again = (attach(store, 1, "toy", inputs, str, build) for inputs in "abb")
    assert first != second == again == attached(store, read_state(store), 1, "toy", str)
    assert attached(store, read_state(store), 1, "other", str) is None
    monkeypatch.setattr("dpipe_storage.prune.UNFINISHED", timedelta(0))
    upkeep.prune(location, 0, 60)
    assert store.size(first), "a helper may still be reading it"
    upkeep.prune(location, 0, 0)
    assert not store.size(first) and verify(location)["sound"]
    store.remove(f"{second}/values")
    assert [problem["versions"] for problem in verify(location)["problems"]] == [[1]]
    fit_here(location, seed=1)
    upkeep.prune(location, 0, 0)
    assert not store.size(second)
    with pytest.raises(dpipe.PrunedError):
        attach(store, 1, "toy", "c", str, build)
