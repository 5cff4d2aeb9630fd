import shutil

import pytest


@pytest.fixture(autouse=True)
def no_forwarder(request, monkeypatch):
    """It is a process that takes seconds to start, so only tests that ask for `mlflow` have it."""
    if "mlflow" not in request.fixturenames:
        monkeypatch.setattr("terratrain.tracking.forwarder.has_mlflow", lambda: False)


@pytest.fixture
def mlflow():
    from terratrain.tracking.store import connect

    return connect


@pytest.fixture
def colleague(monkeypatch, tmp_path):
    """Call it to move to a fresh home, and lose the first."""

    def move():
        shutil.rmtree(tmp_path / "home")
        monkeypatch.setenv("TERRATRAIN_HOME", str(tmp_path / "colleague"))
        return tmp_path / "colleague"

    return move
