import shutil

import pytest
from audit import staged
from scripted_server import serving


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The model, the readers' file and a finished run, which no test changes."""
    folder = tmp_path_factory.mktemp("audited")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSB_CACHE", str(folder / "cache"))
        staged.finished_run(folder)
    return folder


@pytest.fixture
def run(home, tmp_path):
    return shutil.copytree(home / "run", tmp_path / "run")


@pytest.fixture
def knowing(home):
    """As --reader takes it."""
    return f"{home}/readers.py:Knowing"


@pytest.fixture
def server(monkeypatch):
    for server in serving(monkeypatch):
        server.default = staged.trusting
        yield server
