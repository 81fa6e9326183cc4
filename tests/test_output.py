"""Writing a user's file in the place of whatever has its name."""

import os
import stat
from pathlib import Path

import pytest

from dpipe.errors import InputError
from dpipe.output import whole_file


def write(path, text):
    with whole_file(path) as draft:
        draft.write_text(text)


def test_a_private_file_stays_private_and_a_link_to_it_stays_a_link(tmp_path):
    (file := tmp_path / "decided.csv").touch(0o600)
    (link := tmp_path / "latest.csv").symlink_to(file)
    write(link, "new")
    assert link.is_symlink() and file.read_text() == "new"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe, "new")
        assert pipe.is_fifo() and reader.read() == "new"


def test_the_file_that_standard_output_is_appended_to_is_not_replaced(tmp_path):
    (log := tmp_path / "log.csv").write_text("earlier\n")
    standard = os.dup(1)
    try:
        with log.open("a") as file:
            os.dup2(file.fileno(), 1)
        with pytest.raises(InputError, match="Leave out --output"), whole_file(Path("/dev/stdout")):
            pass
    finally:
        os.dup2(standard, 1)
        os.close(standard)
    assert log.read_text() == "earlier\n"
