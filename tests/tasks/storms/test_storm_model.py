from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import uniform_filter
from torch import nn

from terratrain.config.compose import compose
from terratrain.task import SampleRandom
from terratrain_tasks.storms.autoencoder import Autoencoder
from terratrain_tasks.storms.dates import DateVectors, day_of_year
from terratrain_tasks.storms.grid import Grid, moved
from terratrain_tasks.storms.model import Classifier, Representation
from terratrain_tasks.storms.settings import StormModel
from terratrain_tasks.storms.transformer import Block

REAL_SHAPES = {0: (192, 192), 1: (192, 192), 2: (384, 384), 3: (768, 768)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_paper_size_has_the_published_structure():
    with torch.device("meta"):
        method = Representation(REAL_SHAPES, compose("storms", {"model": "paper"}).model, 0)
    assert method.groups == {"192": [0, 1], "384": [2], "768": [3]}
    assert [grid.count for grid in method.grids.values()] == [144, 144, 576, 2304]
    assert sum(method.lengths) == 198
    small, *others = method.autoencoders.values()
    assert len(small.encoder.content) == 2 and small.visible == 36
    assert all(other.encoder.content is None for other in others)


def test_a_block_equals_that_of_torch():
    ours, x = Block(16, 2), torch.randn(3, 5, 16)
    theirs = nn.TransformerEncoderLayer(16, 2, 64, 0, "gelu", batch_first=True, norm_first=True)
    attention = theirs.self_attn
    attention.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    attention.in_proj_bias.data = torch.cat([ours.query.bias, torch.zeros(32)])
    attention.out_proj, theirs.linear1, theirs.linear2 = ours.mix, ours.expand, ours.contract
    torch.testing.assert_close(ours(x, None, slice(2)), theirs(x)[:, :2])


@pytest.mark.parametrize("seed", range(5))
def test_patches_of_any_shape_make_the_image_again(seed):
    height, width, patch = np.random.default_rng(seed).integers(2, 20, 3).tolist()
    grid, images = Grid((height, width), patch), torch.randn(2, height, width)
    assert torch.equal(grid.images(grid.patches(images)), images)


def test_coarse_pixels_and_patch_statistics_equal_numpy():
    grid, images = Grid((24, 16), patch=4, coarsen=2), torch.randn(1, 24, 16)
    images[0, 9, 3] = torch.nan
    image, patch = images[0].numpy(), np.s_[8:16, :8]
    assert grid.coarsened(images)[0, 4, 1].item() == pytest.approx(np.nanmean(image[8:10, 2:4]))
    mean, highest, lowest, _ = grid.statistics(images)[0, 2].tolist()
    expected = [of(image[patch]) for of in (np.nanmean, np.nanmax, np.nanmin)]
    assert [mean, highest, -lowest] == pytest.approx(expected, abs=1e-6)
    whole = images.nan_to_num()[0].numpy()
    smooth = uniform_filter(whole, mode="constant") / uniform_filter(1 + 0 * whole, mode="constant")
    roughness = grid.statistics(images.nan_to_num())[0, 2, 3].item()
    assert roughness == pytest.approx(np.abs(whole - smooth)[patch].mean(), abs=1e-6)


def test_moving_an_image_mirrors_its_edges():
    images = torch.randn(2, 8, 4)
    found = moved(images, torch.tensor([[0.25, -0.25], [1, 0]]))
    np.testing.assert_array_equal(found[0], np.pad(images[0], 4, "symmetric")[6:14, 3:7])
    assert torch.equal(found[1], images[1].flip(0))


def test_an_autoencoder_sees_no_hidden_patch_and_knows_its_sensor():
    grid, images, order = Grid((16, 16), 4), torch.randn(1, 16, 16), torch.randperm(16)[None]
    changed = grid.patches(images).clone()
    changed[0, order[0, 4:]] += 5
    for content in (True, False):
        autoencoder = Autoencoder(grid, 2, StormModel(autoencoder_content=content))
        nn.init.normal_(autoencoder.decoder.pixels.weight)
        rebuilt, mean, hidden = autoencoder(images, 0, order)
        assert hidden.shape[1] == 12
        torch.testing.assert_close(mean.squeeze(), grid.patches(images)[0, order[0, :4]].mean())
        assert torch.equal(autoencoder(grid.images(changed), 0, order)[0], rebuilt)
        assert torch.equal(autoencoder(images, 1, order)[0], rebuilt) != content


def test_a_faint_scene_counts_in_the_loss_as_much_as_a_strong_one():
    autoencoder, image = Autoencoder(Grid((16, 16), 4), 1, StormModel()), torch.randn(16, 16)
    images = torch.stack([image, 0.01 * image - 0.3, 0 * image, image * torch.nan])
    strong, faint, *empty = autoencoder.loss(images, 0, torch.randperm(16).repeat(4, 1)).tolist()
    assert faint == pytest.approx(strong, rel=0.02) and strong > 0.5 and empty == [0, 0]


@pytest.mark.parametrize(("content", "positions"), [(True, False), (False, False), (True, True)])
def test_only_positions_tell_tokens_apart_and_only_content_tells_sensors(content, positions):
    model = StormModel(content=content, positions=positions, layers=2)
    classifier = Classifier([(4, 6), (4, 6), (3, 8)], 2, model)
    first, second, dates = torch.randn(2, 4, 6), torch.randn(2, 4, 6), torch.randn(2, 3, 8)

    def changes(*sequences, present=(True, True, True)):
        mask = torch.tensor([present] * 2)
        logits = [classifier(one, mask)[0] for one in (sequences, [first, second, dates])]
        return not torch.allclose(*logits, atol=1e-6)

    assert changes(first.flip(1), second, dates.flip(1)) == positions
    assert changes(second, first, dates) == content
    assert changes(first, second + 1, dates)
    assert not changes(first, second + 1, dates, present=(True, False, True))


def test_an_ablation_leaves_the_other_networks_as_they_start():
    shapes = {0: (8, 8), 1: (8, 8), 2: (16, 16)}
    full = Representation(shapes, StormModel(), 0).state_dict()
    without = replace(StormModel(), autoencoder_content=False)
    ablated = Representation(shapes, without, 0).state_dict()
    assert full.keys() - ablated.keys() == {"autoencoders.8.encoder.content"}
    assert all(torch.equal(full[name], ablated[name]) for name in ablated)


def test_word2vec_brings_near_days_together_even_over_new_year():
    dates = DateVectors(8, 14)
    optimizer = torch.optim.Adam(dates.parameters(), 0.03)
    for keys in np.random.default_rng(0).integers(2**62, size=(100, 32), dtype=np.uint64):
        optimizer.zero_grad()
        dates(torch.as_tensor(dates.draw(SampleRandom(keys)))).mean().backward()
        optimizer.step()
    around = dates.around(torch.arange(366))
    assert around.shape[1] == 29 and torch.equal(around[360, 20], around[0, 14])
    words = around[:, 14]
    near, far = ((words - words.roll(days, 0)).norm(dim=1) for days in (5, 100))
    assert near.mean() < far.mean() / 2 and near[:5].mean() < far.mean() / 2


def test_a_date_has_one_number_in_every_year():
    times = pd.Series(pd.to_datetime(["2019-03-01", "2020-03-01", "2020-02-29", "2019-12-31"]))
    assert day_of_year(times).tolist() == [60, 60, 59, 365]
