import shutil

import pytest

from workspacebench.cli.main import main


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The folder of `wsb calibrate --planted`, which exits with 0 only if every finding holds."""
    folder = tmp_path_factory.mktemp("planted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSB_CACHE", str(folder / "cache"))
        assert main(["calibrate", "--planted", "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def run(planted, tmp_path):
    """A copy of its run."""
    return shutil.copytree(planted / "run", tmp_path / "run")
