from pathlib import Path

import numpy as np
import psutil

from dpipe_storage.memory_map import map_file


def test_a_map_holds_no_file_open_and_lasts_as_long_as_any_view_of_it(tmp_path):
    (path := tmp_path / "chunk").write_bytes(bytes(range(200)))
    files = psutil.Process().num_fds()
    with path.open("rb") as file:
        view = np.frombuffer(map_file(file, 200), np.uint8)[100:]
    assert psutil.Process().num_fds() == files
    assert view.tolist() == list(range(100, 200)) and not view.flags.writeable
    assert str(path) in Path("/proc/self/maps").read_text()
    del view
    assert str(path) not in Path("/proc/self/maps").read_text()
