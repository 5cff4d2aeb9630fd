import pytest
import torch

from terratrain.config.compose import compose
from terratrain.task import Descend
from terratrain.training.meter import flops_per_sample
from terratrain_tasks.layers.gpt import GPT


@pytest.fixture
def gpt():
    torch.manual_seed(0)
    return GPT(width=24, layers=2, context=20).double()


def as_published(width, layers):
    maps = torch.nn.Linear(5, width), torch.nn.Linear(width, 5)
    return torch.nn.Sequential(maps[0], GPT(width, layers, context=1005), maps[1])


def test_it_is_causal(gpt):
    x = torch.randn(1, 20, 24, dtype=torch.float64)
    influence = torch.autograd.functional.jacobian(gpt, x).abs().sum(dim=(0, 2, 3, 5))
    assert torch.equal(influence > 0, torch.ones(20, 20).tril().bool())


def test_a_rollout_with_memory_equals_one_without(gpt):
    x, memory = torch.randn(4, 20, 24, dtype=torch.float64), gpt.new_memory(20)
    parts = [gpt(part, memory) for part in x.split([13, *[1] * 7], dim=1)]
    torch.testing.assert_close(torch.cat(parts, dim=1), gpt(x))


def test_positions_start_alike_at_equal_lags(gpt):
    likeness = (gpt.positions @ gpt.positions.T).detach()
    torch.testing.assert_close(likeness[1:, 1:], likeness[:-1, :-1], atol=1e-5, rtol=0)
    assert likeness[0, 0] > likeness[0, 1] > likeness[0, 4]


def test_a_block_equals_torchs_own(gpt):
    block = gpt.blocks[0]
    theirs = torch.nn.TransformerEncoderLayer(
        24, 2, 96, 0, "gelu", batch_first=True, norm_first=True
    )
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = (
        block.qkv.weight,
        block.qkv.bias,
    )
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = (
        block.mix,
        block.expand,
        block.contract,
    )
    x = torch.randn(4, 20, 24, dtype=torch.float64)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(20, dtype=torch.float64)
    torch.testing.assert_close(block(x), theirs.double()(x, mask))


@pytest.mark.parametrize(
    ("preset", "published"),
    [
        ("527k", 526_853),
        ("3m", 3_419_653),
        ("26m", 25_740_293),
        ("86m", 85_836_293),
        ("303m", 303_351_813),
    ],
)
def test_presets_have_the_published_sizes(preset, published):
    model = compose("vegetation", {"model": preset}).model
    with torch.device("meta"):
        network = as_published(model.width, model.layers)
    assert sum(parameter.numel() for parameter in network.parameters()) == published


def test_counted_flops_equal_the_formula():
    network = as_published(128, 2)
    features = torch.randn(1, 1005, 5, requires_grad=True)
    counted = flops_per_sample(Descend(network, lambda batch: network(features).sum((1, 2))), {})
    input_gradient = 2 * 5 * 128  # which the formula includes and nobody computes
    assert counted / 1005 == 5_454_336 - input_gradient
