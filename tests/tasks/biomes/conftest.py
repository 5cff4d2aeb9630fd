import itertools
from unittest.mock import patch

import pytest

import terratrain
from helpers import trained
from terratrain.task import Task
from terratrain_tasks.biomes.synthetic import SyntheticClimate, synthetic_climate
from terratrain_tasks.biomes.task import Biomes


@pytest.fixture(scope="session")
def climate_file(tmp_path_factory):
    """20 synthetic years on 15 x 26 cells. In the last 10, the south-west is 6 degrees warmer."""
    path = tmp_path_factory.mktemp("climate") / "climate.nc"
    synthetic_climate(SyntheticClimate(rows=15, columns=26, warming=6)).to_netcdf(path)
    return path


@pytest.fixture
def climate(climate_file):
    import xarray as xr

    return xr.load_dataset(climate_file).drop_encoding()


@pytest.fixture(scope="session")
def periods():
    return ["data.period=[1981,1990]", "data.compare_period=[1991,2000]", "model.draws=19"]


@pytest.fixture(scope="session")
def run(climate_file, periods):
    return trained("biomes", f"data.source={climate_file}", *periods, "model.scan=[2,5]")


@pytest.fixture(scope="session")
def model(run):
    return terratrain.load(run.model_uri)


@pytest.fixture
def without_pictures():
    """They take most of a small run's time."""
    with patch.object(Biomes, "evaluate", Task.evaluate):
        yield


@pytest.fixture
def maps_of(tmp_path, without_pictures):
    """Train on a dataset, and give the run's maps."""
    numbers = itertools.count()

    def train(dataset, *overrides):
        dataset.to_netcdf(path := tmp_path / f"source-{next(numbers)}.nc")
        quick = ["model.scan=null", "model.tries=40", "trainer.steps=60"]
        run = trained("biomes", f"data.source={path}", *quick, *overrides)
        return terratrain.load(run.model_uri).predict(path, fitted=True)

    return train
