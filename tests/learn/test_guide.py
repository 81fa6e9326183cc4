"""A guide's arrays against answers that were worked out by hand."""

from dataclasses import replace

import numpy as np

from dpipe.learn import export
from dpipe.space.guide import Guide
from dpipe.stages.distance.guides import write_guide
from dpipe.version.geometry import read_guide
from dpipe_storage.store import Store

CODES = np.array([[-1], [0], [1], [2], [3], [4]], np.float32)


def stump(value, members):
    """It gives `value` the chance 1 if the code is among the `members`, or without any if it is above 1."""
    return replace(
        export.constant(value, 1),
        roots=np.int32([0]),
        inputs=np.int32([0, 0, 0]),
        thresholds=np.float32([1, 0, 0]),
        children=np.int32([[1, 2], [1, 1], [2, 2]]),
        entry_starts=np.int32([0, 0, 1, 2]),
        slots=np.int32([0, 0]),
        amounts=np.float32([0, 1]),
        linear=np.zeros((2, 1)),
        subsets=np.int32([0 if members else -1, -1, -1]),
        in_subset=np.uint8([members]) if members else np.zeros((0, 1), np.uint8),
    )


def test_joined_and_stored_guides_split_words_by_their_own_subsets(tmp_path):
    store = Store.create(tmp_path / "store")
    write_guide(store, "guide", Guide.join([stump(0, [1, 0]), stump(1, []), stump(2, [0, 1, 0, 1])]))
    chances = read_guide(store, "guide").chances(CODES, np.arange(3))
    assert chances.T.tolist() == [[0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 0]]


def test_a_guide_that_was_stored_without_subsets_splits_by_thresholds(tmp_path):
    store = Store.create(tmp_path / "store")
    write_guide(store, "guide", stump(0, []))
    store.remove("guide/subsets")
    store.remove("guide/in_subset")
    assert read_guide(store, "guide").chances(CODES, np.arange(1)).ravel().tolist() == [0, 0, 0, 1, 1, 1]
