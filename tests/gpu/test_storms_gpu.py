"""The storm task on a GPU, on synthetic data."""

import numpy as np
import pytest
import torch

import terratrain
from helpers import carry_on, losses, new_run, trained
from terratrain_tasks.storms.task import Storms

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

SHORT = ["model.autoencoder_steps=4", "model.date_steps=4", "model.classifier_steps=8"]


@pytest.fixture(scope="module")
def sevir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storms") / "sevir"
    Storms.synthesize(folder, ["events=1000", "frames=9"])
    return folder


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_learns_and_predicts_as_on_the_cpu(sevir, precision):
    settings = [f"trainer.precision={precision}", "model.autoencoder_steps=100"]
    run = trained("storms", f"data.source={sevir}", *settings)
    assert run.metrics["storm_f1"] >= 0.9 and run.metrics["reconstruction_skill_vis"] > 0.3
    model = terratrain.load(run.model_folder)
    on_gpu = model.predict(sevir)["storm_probability"]
    model.task.cpu()
    np.testing.assert_allclose(on_gpu, model.predict(sevir)["storm_probability"], atol=0.02)


@pytest.mark.parametrize("setting", ["zero=2", "zero=3", "compile=true"])
def test_a_resumed_run_under_other_settings_equals_the_plain_one(sevir, setting):
    settings = [f"data.source={sevir}", *SHORT, "trainer.checkpoint_every=1"]
    plain, other = trained("storms", *settings), new_run("storms", *settings, f"trainer.{setting}")
    carry_on(carry_on(other, stop_at=20))
    for name in ("autoencoder_8/loss", "autoencoder_32/loss", "classifier/loss"):
        np.testing.assert_allclose(losses(other, name), losses(plain, name), rtol=5e-3)
