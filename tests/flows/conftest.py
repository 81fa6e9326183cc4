import sys

import pytest

from dpipe_app.cli.main import main
from tests.servers import LOOPBACK, free_port, running, without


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


@pytest.fixture(scope="session")
def prefect_home(tmp_path_factory):
    """One database, since making it takes much of a server's start."""
    return str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture
def unconfigured(prefect_home):
    """An environment that names no Prefect server, so that dpipe starts one."""
    return without("PREFECT_", "DO_NOT") | {"PREFECT_HOME": prefect_home}


@pytest.fixture(scope="session")
def on_server(tmp_path_factory):
    """An environment that names the tests' one lasting server, which is started as the manual says."""
    port = free_port()
    environment = without("PREFECT_", "DO_NOT") | {"PREFECT_HOME": str(tmp_path_factory.mktemp("server"))}
    with running(sys.executable, "-m", "dpipe_app.server", "--port", port, port=port, env=environment):
        yield environment | {"PREFECT_API_URL": f"http://{LOOPBACK}:{port}/api"}
