import numpy as np

from dpipe.space.cells import OVERSIZE, Centres, find_centres, sketch
from dpipe.space.hashing import mix
from dpipe.space.points import Points


def test_the_hash_is_splitmix64():
    # The generator's published first output for the seed 0.
    assert mix(np.array([0]))[0] == 0xE220A8397B1DCDAF


def test_a_dense_cluster_is_split_until_its_pieces_fit():
    random = np.random.default_rng(0)
    vectors = np.vstack([0.5 + 1e-3 * random.normal(size=(9000, 6)), random.random((1000, 6))]).astype(
        np.float32
    )
    sizes = np.bincount(Centres(find_centres(vectors, 500, 0)).nearest(vectors)[0][:, 0])
    assert sizes.max() <= 1.2 * OVERSIZE * 500 and len(sizes) < 60


def test_copies_of_one_vector_do_not_stall_the_split():
    vectors = np.vstack([np.zeros((5000, 2)), np.random.default_rng(0).random((50, 2))]).astype(np.float32)
    assert 1 < len(find_centres(vectors, 100, 0)) < 60


def test_a_sketch_keeps_different_words_about_one_apart():
    def apart(count):
        vectors = sketch(Points(np.empty((count, 0), np.float32), np.arange(count)[:, None]), [count])
        return np.square(vectors[:, None] - vectors).sum(axis=2)[np.triu_indices(count, 1)]

    np.testing.assert_allclose(apart(20), 1, rtol=1e-6)
    assert abs(apart(300).mean() - 1) < 0.01 and apart(300).std() < 0.2
