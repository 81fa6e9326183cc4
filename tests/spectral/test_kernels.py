import numpy as np
import pytest

from dpipe.spectral import kernels
from dpipe.spectral.in_place import InPlace
from dpipe.spectral.spill_buffer import SpillBuffer
from tests.spectral import graphs


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 16)).astype(np.float32)


@pytest.mark.parametrize("memory", [0, 100_000, 1 << 24])
def test_a_product_is_that_of_the_weighted_operator_wherever_it_is_kept(memory):
    sample = graphs.cloud(5000).with_copies(np.random.default_rng(0).integers(1, 9, 5000))
    operator = sample.operator(0.1, memory)
    source, target = noise(5000), noise(5000, seed=1)
    expected = 3 * (sample.symmetric(0.1) @ source - 0.25 * source) - target
    operator.multiply(source, target, 3.0, 0.25, -1.0)
    np.testing.assert_allclose(target, expected, atol=1e-5)
    assert (operator.spill_buffer.scratch_read > 0) == (memory < 1 << 24)
    operator.spill_buffer.close()


@pytest.mark.parametrize("is_ordered", [True, False])
def test_a_product_in_place_spills_only_rows_with_far_neighbours(monkeypatch, is_ordered):
    monkeypatch.setattr("dpipe.spectral.share.TILE_ROWS", 16)
    sample = graphs.ring(3001)
    sample = sample if is_ordered else sample.reordered(np.random.default_rng(0).permutation(3001))
    operator = sample.operator(1.0, memory=0)
    in_place = InPlace(operator.share, operator.spill_buffer)
    matrix_bytes = operator.spill_buffer.scratch_size
    block = noise(3001)
    for _ in range(2):
        expected = sample.symmetric(1.0) @ block
        operator.multiply(block, in_place, 1.0, 0.0, 0.0)
        np.testing.assert_allclose(block, expected, atol=1e-5)
    # In order, only the ring's first node has a far neighbour.
    assert (operator.spill_buffer.scratch_size - matrix_bytes == block[0].nbytes) == is_ordered
    operator.spill_buffer.close()


def test_an_entry_near_the_diagonal_takes_six_bytes_for_both_directions():
    spill_buffer = graphs.clique(200).operator(1.0, memory=0).spill_buffer
    spill_buffer.close()
    assert spill_buffer.scratch_size == pytest.approx(6 * 200 * 199 / 2 + 20 * 200, rel=0.01)


def test_a_product_is_right_where_gaps_exceed_sixteen_bits():
    sample = graphs.ring(70_000).reordered(np.random.default_rng(0).permutation(70_000))
    source, target = noise(70_000), noise(70_000, seed=1)
    sample.operator(1.0).multiply(source, target, 1.0, 0.0, 0.0)
    np.testing.assert_allclose(target, sample.symmetric(1.0) @ source, atol=1e-5)


def test_a_product_ignores_what_the_target_held():
    target = np.full((30, 16), np.nan, np.float32)
    graphs.ring(30).operator(1.0).multiply(np.ones_like(target), target, 1.0, 0.0, 0.0)
    np.testing.assert_allclose(target, 1, atol=1e-6)


@pytest.mark.parametrize("rows", [1, 63, 64, 1000])
def test_dense_kernels_agree_with_numpy(rows):
    left, right, matrix = noise(rows), noise(rows, seed=1), noise(16, seed=2)
    overlap = np.ones((16, 16))
    kernels.add_overlap(left, right, overlap, noise(16))
    np.testing.assert_allclose(overlap, 1 + left.T.astype(float) @ right, atol=1e-4)
    expected = left @ matrix + left
    kernels.mix(left, matrix, left, 1.0)
    np.testing.assert_allclose(left, expected, atol=1e-5)


def test_deflating_removes_each_components_trivial_vector():
    sample = graphs.blobs(3, 50)
    block = noise(150)
    trivial = np.sqrt(sample.degrees(0.5))[:, None] * np.eye(3).repeat(50, axis=0)
    expected = block - trivial @ np.linalg.pinv(trivial) @ block
    sample.operator(0.5).deflate(block)
    np.testing.assert_allclose(block, expected, atol=1e-5)


def test_a_shelf_returns_what_was_last_put_and_leaves_no_file(tmp_path):
    spill_buffer = SpillBuffer(1000, str(tmp_path))
    for seed in (0, 10):
        for index in range(5):
            spill_buffer.put(("block", index), noise(7, seed + index))
    for index in range(5):
        np.testing.assert_array_equal(spill_buffer.get(("block", index)), noise(7, 10 + index))
    assert spill_buffer.scratch_read == spill_buffer.scratch_size == 3 * noise(7).nbytes
    assert not list(tmp_path.iterdir())
    spill_buffer.close()
