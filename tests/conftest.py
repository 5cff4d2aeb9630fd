import os
import sys
from pathlib import Path

import pytest

import terratrain  # noqa: F401  (turns telemetry off before anything imports Ray or MLflow)

EXAMPLE_TASKS = str(Path(__file__).parent / "example_tasks")
sys.path.append(EXAMPLE_TASKS)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), EXAMPLE_TASKS]))
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def shared_caches(tmp_path_factory):
    from terratrain.environment import confine_caches

    os.environ["TERRATRAIN_HOME"] = str(tmp_path_factory.mktemp("session-home"))
    confine_caches()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TERRATRAIN_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def cube(tmp_path_factory):
    """A small synthetic cube: 8 years of 16-day steps, three variables, 6 x 8 cells."""
    from terratrain_tasks.vegetation.synthetic import SyntheticCube, write_synthetic

    path = tmp_path_factory.mktemp("data") / "cube.zarr"
    write_synthetic(path, SyntheticCube(rows=6, columns=8, years=8))
    return path


@pytest.fixture
def data(cube):
    import xarray as xr

    return xr.load_dataset(cube).drop_encoding()


@pytest.fixture
def small(cube):
    """Overrides for a GPT that trains in a second."""
    quick = ["trainer.steps=12", "trainer.batch_size=32", "trainer.precision=fp32"]
    return [f"data.source={cube}", "model.width=16", *quick]


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """In this process, which saves the seconds that torch takes to import."""
    from terratrain.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["terratrain", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capfd.readouterr()

    return run
