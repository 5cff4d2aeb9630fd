"""The physics-informed tasks in float64 on a GPU."""

import pytest
import torch
import xarray as xr

import terratrain
from helpers import losses, trained

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

ERRORS = {
    "lorenz": "parameter_difference",
    "riemann": "density_l2",
    "square": "pressure_coefficient_l2",
}


@pytest.mark.parametrize("task", ERRORS)
def test_defaults_pass_their_check_and_predict_as_on_the_cpu(task):
    run = trained(task, "trainer.precision=auto")
    assert run.metrics[ERRORS[task]] < 1e-3 and not run.failure
    model = terratrain.load(run.model_uri)
    assert next(model.task.parameters()).is_cuda
    on_gpu = model.predict(None)
    model.task.cpu()
    xr.testing.assert_allclose(on_gpu, model.predict(None), atol=1e-7)


@pytest.mark.parametrize("task", ERRORS)
def test_the_published_recipe_learns(task):
    run = trained(task, "model=paper", "trainer.steps=300", "trainer.precision=auto")
    assert losses(run)[-30:].mean() < losses(run)[:30].mean()
