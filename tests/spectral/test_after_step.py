import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array

from dpipe.spectral.fields import after_step


@pytest.mark.parametrize("nodes", [[7, 99_999, 7], []])
def test_a_step_reads_only_the_rows_that_it_reaches(nodes):
    field = np.random.default_rng(0).random((100_000, 16), np.float32)[:, :8]
    chances = np.array([0.25, 0.75, 1], np.float32)[: len(nodes)]
    step = csr_array((chances, ([0, 0, 2][: len(nodes)], nodes)), shape=(3, len(field)))
    tracemalloc.start()
    reached = after_step(step, field)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(reached, step @ field, strict=True)
    assert peak < field.nbytes / 10
