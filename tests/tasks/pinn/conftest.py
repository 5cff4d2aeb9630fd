import pytest

from terratrain.tracking.run import Run


@pytest.fixture
def pictures():
    """Ask for this to have a run's figures saved, which takes as long as a short training."""


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    if "pictures" not in request.fixturenames:
        monkeypatch.setattr(Run, "log_figure", lambda *arguments: None)
