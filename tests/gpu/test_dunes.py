import numpy as np
import pytest
import torch
import xarray as xr

import terratrain
from helpers import losses, trained
from terratrain_tasks.dunes.task import Dunes

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("model", ["flow", "gan", "automaton"])
def test_a_dune_model_learns_in_bf16_and_forecasts_as_on_the_cpu(tmp_path, model):
    Dunes.synthesize(tmp_path / "dunes.nc", ["series=3", "frames=14", "rows=64", "columns=128"])
    settings = [f"model={model}", "trainer.steps=60", "trainer.precision=bf16", "model.width=16"]
    settings += ["model.variant=3", "data.origins=1"]
    run = trained("dunes", f"data.source={tmp_path / 'dunes.nc'}", *settings)
    assert losses(run)[-20:].mean() < losses(run)[:5].mean()
    loaded = terratrain.load(str(run.model_folder))
    frames = xr.load_dataset(tmp_path / "dunes.nc").isel(series=0)
    on_gpu = loaded.predict(frames, 2)["height"]
    loaded.task.cpu()
    assert np.abs(on_gpu - loaded.predict(frames, 2)["height"]).mean() < 0.01
