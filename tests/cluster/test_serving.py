"""Stock `mlflow models serve`, for a registered model of each task."""

from pathlib import Path

import pytest
import xarray as xr

import terratrain
from cluster.services import ask, served
from helpers import trained
from terratrain.models.folder import read_description
from terratrain.plugins import implements, task_class
from terratrain.tracking.store import tracking_uri

pytestmark = pytest.mark.cluster

STORM_STEPS = ["model.autoencoder_steps=2", "model.date_steps=2", "model.classifier_steps=4"]
# Settings for the synthetic data, settings for training, and the metric that models compare by.
TASKS = {
    "vegetation": (["rows=6", "columns=8", "years=8"], ["trainer.steps=4"], "val_loss"),
    "dunes": (
        ["series=3", "frames=14", "rows=64", "columns=128"],
        ["trainer.steps=4", "data.origins=1"],
        "rmse",
    ),
    "storms": (["events=200", "frames=9"], ["model=tiny", *STORM_STEPS], "val_loss"),
    "lorenz": ([], ["trainer.steps=20"], "worst_error"),
    "riemann": ([], ["trainer.steps=2"], "worst_error"),
    "square": ([], ["trainer.steps=2"], "worst_error"),
    "biomes": (
        ["rows=15", "columns=26"],
        ["model.scan=null", "model.tries=4"],
        "variance_explained",
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_served_champion_gives_the_numbers_of_a_loaded_one(task):
    synthetic, settings, metric = TASKS[task]
    source = None
    if implements(task, "synthesize"):
        source = str(Path(task_class(task).synthetic_name).absolute())
        task_class(task).synthesize(Path(source), synthetic)
        settings = [*settings, f"data.source={source}"]
    uri = terratrain.register(trained(task, *settings).run_id, task, force=True)["model_uri"]
    model = terratrain.load(uri)
    assert read_description(model.folder)["merit"]["metric"] == metric

    dataset = model.task.open(source).isel(id=slice(20), missing_dims="ignore").load()
    with served(uri, {"MLFLOW_TRACKING_URI": tracking_uri()}) as url:
        xr.testing.assert_allclose(ask(url, dataset), model.predict(dataset))
