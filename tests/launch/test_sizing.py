import random

import pytest

from terratrain import UserError
from terratrain.config.overrides import dump, merge
from terratrain.config.settings import Settings
from terratrain.launch.sizing import Pool, check_fits_here, place

EIGHT_BY_EIGHT = Pool(((64, 8),) * 8, 80)


def spec(parameters, **trainer):
    config = merge(dump(Settings()), {"trainer": {"batch_size": 512, **trainer}})
    return {"parameters": int(parameters), "config": config}


@pytest.mark.parametrize(
    ("parameters", "workers", "zero", "spans"),
    [
        (26e6, 1, "auto", False),
        (86e6, 2, "auto", False),
        (303e6, 8, "auto", False),
        (1.3e9, 32, "auto", True),
        (7e9, 64, 2, True),
        (12e9, 64, 3, True),
    ],
)
def test_large_models_get_more_workers_and_a_higher_stage(parameters, workers, zero, spans):
    placed = place(spec(parameters), [], EIGHT_BY_EIGHT)
    assert (placed.workers, placed.zero, placed.spans_nodes) == (workers, zero, spans)


def test_small_trials_share_a_gpu_only_when_there_are_too_few():
    shares = [place(spec(5e5), [], EIGHT_BY_EIGHT, runs).gpus for runs in (64, 128, 1000)]
    assert shares == [1, 0.5, 0.25] and place(spec(26e6), [], EIGHT_BY_EIGHT, 1000).gpus == 1


def test_what_the_user_set_stands_until_nodes_are_lost():
    asked, fixed = spec(303e6, workers=3, zero=3), ["trainer.workers"]
    assert place(asked, fixed, EIGHT_BY_EIGHT).changes == {"trainer": {"workers": 3, "zero": 3}}
    with pytest.raises(UserError, match="only 2 GPUs"):
        place(asked, fixed, Pool(((8, 2),)))
    assert place(asked, fixed, Pool(((8, 2),)), shrink=True).workers == 2


def test_a_model_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match="need 112 GB for each worker"):
        place(spec(30e9), [], EIGHT_BY_EIGHT)
    with pytest.raises(UserError, match="Choose a smaller model"):
        check_fits_here(spec(1e12))


def test_whatever_is_placed_fits_a_node_or_says_that_it_spans():
    draw = random.Random(0)
    for _ in range(500):
        gpus = draw.choice([0, 1, 4, 8])
        nodes = [(draw.randint(1, 64), gpus) for _ in range(draw.randint(1, 5))]
        pool, asked = Pool.of(nodes, 80), spec(10 ** draw.uniform(3, 9), workers=draw.randint(1, 9))
        placed = place(
            asked, draw.choice([[], ["trainer.workers"]]), pool, draw.randint(1, 99), True
        )
        assert 0 < placed.slots <= sum(pool.slots) and placed.cpus > 0
        needs = placed.workers * placed.cpus, placed.workers * placed.gpus
        assert placed.spans_nodes or any(needs[0] <= c and needs[1] <= g for c, g in nodes)
