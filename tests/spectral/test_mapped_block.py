import time
from contextlib import closing

import psutil
import pytest

from dpipe.spectral.mapped_block import MappedBlock


@pytest.mark.slow
def test_a_block_gives_its_pages_back_and_keeps_its_values(tmp_path):
    process = psutil.Process()
    most = process.memory_info().rss + 20_000_000
    with closing(MappedBlock(2_000_000, str(tmp_path), most)) as block:
        block.values[:] = range(16)
        deadline = time.monotonic() + 60
        while process.memory_info().rss > most + 20_000_000:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert (block.values[::1001] == range(16)).all()
    assert not list(tmp_path.iterdir())
