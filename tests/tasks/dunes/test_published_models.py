"""The GAN and the automaton networks."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import ndimage

import plain_torch
import terratrain
from helpers import carry_on, fit_together, losses, new_run, task_and_batches, trained, weights
from terratrain.errors import UserError
from terratrain_tasks.dunes.gan import Discriminator, Generator


@pytest.fixture
def quick(simulated):
    return [f"data.source={simulated}", "data.origins=1", "data.horizon=82D"]


def test_the_published_width_gives_the_published_layers():
    with torch.device("meta"):
        generator, discriminator = Generator(4, 128), Discriminator(4, 128)
        history = torch.zeros(2, 4, 32, 32)
        guesses = generator(history)
        assert discriminator(history, guesses).shape == (2, 4)
    assert [guess.shape[-1] for guess in guesses] == [4, 8, 16, 32]
    shapes = lambda net: [tuple(p.shape[:3]) for p in net.parameters() if p.ndim > 1]  # noqa: E731
    assert shapes(generator.scales[0]) == [(128, 4, 3), (256, 128, 3), (128, 256, 3), (1, 128, 3)]
    assert shapes(generator.scales[3])[:3] == [(128, 5, 7), (256, 128, 5), (512, 256, 5)]
    assert shapes(discriminator.scales[3])[3:] == [
        (128, 512, 5),
        (1024, 4608),
        (512, 1024),
        (1, 512),
    ]


def test_the_adversarial_term_reaches_every_weight_of_the_generator(quick):
    settings = [*quick, "model=gan", "trainer.steps=3", "trainer.batch_size=4"]
    on, off = (new_run("dunes", *settings, f"model.adversarial={w}") for w in (0.05, 0))
    task, batch = task_and_batches(on)
    gan = task.model
    gan.adversarial_loss(batch(0), gan.generator(batch(0)["history"])).sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in gan.generator.parameters())
    on, off = (weights(carry_on(run)) for run in (on, off))
    kernels = [name for name in on if ".generator." in name and name.endswith("weight")]
    assert len(kernels) == 20 and not any(torch.equal(on[name], off[name]) for name in kernels)


@pytest.mark.slow
def test_the_gan_takes_the_steps_of_plain_torch_at_each_zero_stage(quick):
    # A weight at which the adversarial term is most of the gradient, and SGD, which keeps its size.
    settings = [*quick, "model=gan", "model.width=4", "model.adversarial=3000", "trainer.steps=5"]
    settings += ["trainer.batch_size=4", "trainer.optimizer=sgd", "trainer.lr=0.02"]
    runs = [
        new_run("dunes", *settings, f"trainer.zero={zero}", "trainer.workers=2")
        for zero in range(4)
    ]
    fit_together(runs, 2)
    task, batch = task_and_batches(runs[0])
    expected = plain_torch.train(task, task.stages()[0].updates, batch, 5)
    for run in runs:
        for name in ("loss", "discriminator"):
            np.testing.assert_allclose(losses(run, name), expected[name], rtol=1e-5)
        found = weights(run)
        for name, parameter in task.named_parameters():
            torch.testing.assert_close(found[name], parameter.detach(), atol=1e-5, rtol=0)


def lived(cells):
    neighbours = ndimage.convolve(cells, np.ones((3, 3), int), mode="wrap") - cells
    return ((neighbours == 3) | (cells & (neighbours == 2))).astype(int)


def as_heights(frames):
    frames = np.array(frames, float)
    axes = {dim: np.arange(float(n)) for dim, n in zip("yx", frames.shape[-2:], strict=True)}
    time = pd.date_range("2000-01-01", periods=frames.shape[-3])
    dims = ("game", "time", "y", "x")[-frames.ndim :]
    return xr.Dataset({"height": (dims, frames)}, {"time": time} | axes, {"boundary": "periodic"})


def test_the_automaton_learns_life_exactly(tmp_path):
    random = np.random.default_rng(0)
    soups = [(random.random((48, 48)) < share).astype(int) for share in np.linspace(0.2, 0.9, 12)]
    as_heights([[s, lived(s), lived(lived(s))] for s in soups]).to_netcdf(tmp_path / "life.nc")
    settings = ["model=automaton", "model.tallest=1", "trainer.steps=600", "trainer.batch_size=4"]
    run = trained("dunes", f"data.source={tmp_path / 'life.nc'}", *settings)
    patterns = np.arange(512)[:, None] >> np.arange(9) & 1
    board = patterns.reshape(16, 32, 3, 3).swapaxes(1, 2).reshape(48, 96)  # every neighbourhood
    found = terratrain.load(str(run.model_folder)).predict(as_heights([board]), 1)["height"]
    np.testing.assert_array_equal(found[0].round(), lived(board))


def test_all_six_variants_train_and_are_scored(quick):
    settings = [*quick, "model=automaton", "trainer.steps=20", "trainer.batch_size=2"]
    runs = [trained("dunes", *settings, f"model.variant={v}") for v in range(1, 7)]
    for run in runs:
        assert run.refresh().metrics["val_loss"] < losses(run)[0] / 2
        assert np.isfinite([run.metrics[name] for name in ("rmse", "accuracy", "iou")]).all()
    assert len({run.metrics["val_loss"] for run in runs}) == 6


@pytest.mark.parametrize("model", ["flow", "gan", "automaton"])
@pytest.mark.parametrize("days", [10, 60, 800])
def test_an_interval_that_the_data_cannot_supply_is_refused(quick, model, days):
    with pytest.raises(UserError, match="cannot supply"):
        new_run("dunes", *quick, f"model={model}", f"model.interval={days}")


def test_a_gan_refuses_another_wind(quick, unseen):
    run = trained("dunes", *quick, "model=gan", "model.width=2", "trainer.steps=1")
    history = unseen[0].copy(deep=True)
    history["height"][:] = history["height"].values[..., ::-1]
    with pytest.raises(UserError, match="another way"):
        terratrain.load(str(run.model_folder)).predict(history)
