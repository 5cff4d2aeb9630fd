import pytest
import xarray as xr

import terratrain
from helpers import trained
from terratrain_tasks.dunes.task import Dunes


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("dunes") / "synthetic.nc"
    Dunes.synthesize(path, ["series=3", "frames=14", "rows=64", "columns=128"])
    return path


@pytest.fixture(scope="session")
def flow_run(simulated):
    return trained("dunes", f"data.source={simulated}", "trainer.steps=80", "data.origins=2")


@pytest.fixture(scope="session")
def flow(flow_run):
    return terratrain.load(str(flow_run.model_folder))


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    """Four frames, and the nine that followed."""
    path = tmp_path_factory.mktemp("dunes") / "unseen.nc"
    Dunes.synthesize(path, ["series=1", "frames=13", "rows=96", "columns=128", "seed=7"])
    field = xr.load_dataset(path).isel(series=0).drop_encoding()
    return field.isel(time=slice(4)), field["height"].values[4:]
