"""A column of lists of numbers is one feature."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dpipe
from dpipe.living.export import experiences_of
from tests.living import refit_here
from tests.text.messages import fit_texts

# The columns' spreads differ a hundredfold, which scaling each by itself would undo.
VECTORS = (np.random.default_rng(0).normal(size=(130, 5)) * [100, 50, 10, 1, 1] + 1000).astype(np.float32)


def table_of(vectors):
    teams = ["left" if vector is None or vector[0] < 1000 else "right" for vector in vectors]
    return pa.table({"image": pa.array(list(vectors), pa.list_(pa.float32())), "team": teams})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    pq.write_table(table_of([*VECTORS[:100], None]), folder / "images.parquet")
    return fit_texts(folder / "store", folder / "images.parquet")


def test_the_nearest_are_those_of_the_unscaled_vectors(store):
    base = dpipe.open(store)
    assert base.weights == {"image": 1}
    spread = np.sqrt(2 * VECTORS[:100].var(axis=0).sum())
    for vector in VECTORS[100:110]:
        distances = np.linalg.norm(VECTORS[:100] - vector, axis=1)
        for given in (vector, vector.tolist(), str(vector.tolist())):
            found = base.similar({"image": given}, count=3)
            assert [each.row - 1 for each in found] == distances.argsort()[:3].tolist()
        assert found[0].distance == pytest.approx(distances.min() / spread, rel=0.005)
    assert base.similar({"image": VECTORS[7]}, count=1)[0].distance == 0
    assert base.decide({"image": None}).unused == base.decide({"image": []}).unused == ("image",)
    frame = pd.DataFrame({"image": list(VECTORS[100:])})
    assert base.decide_many(frame).equals(base.decide_many(table_of(VECTORS[100:]).select(["image"])))


def test_the_cosine_is_that_of_the_unscaled_vectors(tmp_path):
    vectors = VECTORS - 950
    base = dpipe.open(fit_texts(tmp_path / "store", table_of(vectors[:100]), settings={"distance": "cosine"}))
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    found = [each.distance for each in base.similar({"image": vectors[100]}, count=5)]
    assert found == pytest.approx(np.sort(np.linalg.norm(units[:100] - units[100], axis=1))[:5], abs=1e-5)


def test_an_export_spells_the_lists_exactly(store):
    (piece,) = experiences_of(str(store), None)
    assert [cell and json.loads(cell) for cell in piece["image"].to_pylist()] == [
        *VECTORS[:100].tolist(),
        None,
    ]


@pytest.mark.parametrize(
    ("wrong", "message"), [([1.0, 2.0], "length 2, where others have 5"), ([1, 2, 3, 4, np.nan], "finite")]
)
def test_a_wrong_vector_is_refused_by_row(store, tmp_path, wrong, message):
    table = table_of([*VECTORS[100:], wrong])
    with pytest.raises(dpipe.InputError, match=f"row 31, column 'image'.*{message}"):
        fit_texts(tmp_path / "store", table)
    with pytest.raises(dpipe.InputError, match="row 31, column 'image'"):
        dpipe.add(store, table)
    with pytest.raises(dpipe.InputError, match=r"ow 31, column 'image'.*lists of 5 finite numbers"):
        dpipe.open(store).decide_many(table)
    with pytest.raises(dpipe.InputError, match="lists of 5 finite numbers"):
        dpipe.open(store).decide({"image": wrong})


def test_added_vectors_vote_at_once_and_after_a_refit(tmp_path):
    store = fit_texts(tmp_path / "store", table_of(VECTORS[:110]))
    dpipe.add(store, table_of(VECTORS[110:]))
    assert dpipe.open(store).similar({"image": VECTORS[120]}, count=1)[0].distance == 0
    assert not refit_here(store).full
    assert dpipe.open(store).similar({"image": VECTORS[120]}, count=1)[0].distance == 0
