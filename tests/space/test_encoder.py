import pickle

import numpy as np
import pandas as pd
import pytest

from dpipe.errors import InputError
from dpipe.space.encoder import REACH, Encoder
from dpipe.space.features.feature import Feature
from dpipe.space.points import UNSEEN, squared_distances
from dpipe.space.schema import Schema

ENCODER = Encoder(
    Schema(
        (
            Feature("size", "number", 10, 30, 15),
            Feature("sky", "word", words=("Rain", "", "None")),
            Feature("armed", "flag", mean=0.125),
            Feature("level", "ordered", 0, 2, 1.5, ("Low", "Medium", "High")),
        ),
        parts=(),
    )
)
USUAL = {"size": 20, "sky": "None", "armed": "yes", "level": "Low"}


def encode(**changes):
    points, unused = ENCODER.encode_one(USUAL | changes)
    return points.numbers[0].tolist(), points.codes[0].tolist(), unused


def test_columns_are_scaled_and_sorted_by_name():
    assert encode(extra=object()) == ([1, 0, 0.5], [2], ())
    assert encode(size=" 2e1", armed=np.True_) == encode(size=np.float32(20), armed=1.0) == encode()


@pytest.mark.parametrize("empty", [None, "", " ", float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_empty_values_take_the_mean_or_their_own_word_and_are_reported(empty):
    assert encode(**dict.fromkeys(USUAL, empty)) == ([0.125, 0.75, 0.25], [1], tuple(USUAL))


def test_an_absent_key_is_empty():
    assert ENCODER.encode_one({"sky": "Rain"})[1] == ("size", "armed", "level")


def test_unseen_words_are_reported():
    found = encode(sky="Fog", armed="maybe", level="Huge")
    assert found == ([0.125, 0.75, 0.5], [UNSEEN], ("sky", "armed", "level"))


@pytest.mark.parametrize(
    ("size", "scaled", "unused"),
    [
        (50, 2, ()),
        (0, -0.5, ()),
        (1e300, REACH, ("size",)),
        ("-inf", -REACH, ("size",)),
        (10**400, REACH, ("size",)),
    ],
    ids=["above", "below", "huge", "infinite", "huge integer"],
)
def test_numbers_out_of_range_extend_the_scale_up_to_a_bound(size, scaled, unused):
    assert encode(size=size) == ([1, 0, scaled], [2], unused)
    assert np.isfinite(squared_distances(ENCODER.encode_one({"size": size})[0], ENCODER.encode_one(USUAL)[0]))


def test_there_is_no_negative_zero():
    encoder = Encoder(Schema((Feature("x", "number"),), ()))
    assert {encoder.encode_one({"x": x})[0].numbers.tobytes() for x in (0, -0.0, -1e-200)} == {bytes(4)}


def test_keys_may_be_a_frames_numbered_columns():
    points, unused = Encoder(Schema((Feature("0", "number"),), ())).encode_one({0: 0.5})
    assert (points.numbers.tolist(), unused) == ([[0.5]], ())


def test_mistakes_are_named():
    with pytest.raises(InputError, match="'size' is a number, but the situation has 'big'"):
        encode(size="big")
    with pytest.raises(InputError, match=r"none of the store's features.*'size'"):
        ENCODER.encode_one({"Sise": 3})


def test_an_encoder_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(ENCODER)).encode_one(USUAL)[0].numbers.tolist() == [[1, 0, 0.5]]
