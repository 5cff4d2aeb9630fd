import pytest

from terratrain.tracking.run import Run


@pytest.fixture
def pictures():
    """Ask for this to have a run's figures saved, which takes as long as a short training."""


@pytest.fixture(autouse=True)
def quick_scores(request, monkeypatch):
    """A module's own fixtures are set up before this, and so are scored in full."""
    monkeypatch.setattr("terratrain_tasks.pinn.riemann.finite_volume.CELLS", 50)
    if "pictures" not in request.fixturenames:
        monkeypatch.setattr(Run, "log_figure", lambda *arguments: None)
