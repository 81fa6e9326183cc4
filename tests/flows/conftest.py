import os
import sys

import pytest

from dpipe_app.cli.main import main


@pytest.fixture
def dpipe_command(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit status, output and error text."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dpipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def scheduler(client):
    return client.scheduler.address


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Nothing configured, and Prefect's database in a new folder."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "DO_NOT"))}
    return kept | {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}
