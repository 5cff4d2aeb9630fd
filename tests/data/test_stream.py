from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch

import terratrain
from terratrain.config.compose import compose
from terratrain.data.random import SampleRandom, hashed
from terratrain.data.stream import _PRIMES, Stream, size_of
from terratrain.models.build import build_task
from terratrain.training.backend import World
from terratrain.training.feed import Feed, one_pass


class Alone(World):
    """One of several workers, run without the others."""

    def sum(self, tensor):
        return tensor


def worlds(size):
    return [Alone(rank, size, torch.device("cpu")) for rank in range(size)]


@pytest.fixture
def shards():
    return terratrain.prepare("line")


def stream_of(shards, split="train"):
    return Stream(build_task(compose("line", {}), shards.facts), shards, split)


def all_ids(shards, split):
    return sorted(np.concatenate([record["id"] for record in shards.records(split)]))


def test_the_global_batch_depends_on_the_seed_and_the_step_alone(shards):
    random = np.random.default_rng(0)
    for _ in range(25):
        size, workers, accumulation = random.integers(1, [200, 7, 4])
        seed, first = map(int, random.integers(1000, size=2))
        feeds = [Feed(stream_of(shards), seed, size, accumulation, w) for w in worlds(workers)]
        for step in range(first, first + 12):
            batches = [feed.batch(step) for feed in feeds]
            assert len({len(batch["id"]) for batch in batches}) == 1
            dealt = {k: torch.stack([b[k] for b in batches], 1).flatten(0, 1) for k in batches[0]}
            whole = stream_of(shards).shuffled(seed, size, np.array([step]), np.arange(size))
            for key in ("id", "noise"):
                np.testing.assert_array_equal(dealt[key][dealt["weight"] > 0], whole[key][0])


@pytest.mark.parametrize("batch_size", [1, 7, 16])
def test_each_epoch_holds_every_sample_in_a_new_order(shards, batch_size):
    stream = stream_of(shards)
    steps, lanes = np.arange(-(-stream.size // batch_size)), np.arange(batch_size)
    orders = [
        stream.shuffled(seed, batch_size, steps + epoch * len(steps), lanes)["id"].ravel()
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    ]
    for order in orders:
        assert sorted(set(order)) == all_ids(shards, "train")
        assert len(order) - stream.size < batch_size
    assert (orders[0] == orders[1]).mean() < 0.2 and (orders[0] == orders[2]).mean() < 0.2


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("workers", [1, 2, 4, 7, 40])
def test_one_pass_sees_each_sample_once(shards, workers, padded):
    passes = [
        list(one_pass(stream_of(shards, "validation"), 4, w, padded)) for w in worlds(workers)
    ]
    seen = [int(i) for batches in passes for b in batches for i in b["id"][b["weight"] > 0]]
    assert sorted(seen) == all_ids(shards, "validation")
    assert not padded or len(Counter(map(len, passes))) == 1


def test_a_short_run_meets_many_records(shards, monkeypatch):
    def cut(self, record, samples, split, random):
        return {"record": np.full(len(samples), record["id"][0])}

    monkeypatch.setattr("example_tasks.Line.samples", lambda self, rows, split: 10_000 * rows)
    monkeypatch.setattr("example_tasks.Line.cut", cut)
    seen = stream_of(shards).shuffled(0, 2, np.arange(2000), np.arange(2))["record"]
    assert len(np.unique(seen)) == len(shards.splits["train"])


def test_the_cache_is_bounded_and_changes_nothing(shards, monkeypatch):
    expected = stream_of(shards).shuffled(0, 8, np.arange(50), np.arange(8))
    monkeypatch.setattr("terratrain.data.stream.CACHE_BYTES", 400)
    stream = stream_of(shards)
    np.testing.assert_array_equal(
        stream.shuffled(0, 8, np.arange(50), np.arange(8))["x"], expected["x"]
    )
    assert sum(map(size_of, stream._cache.values())) < 800 < stream.size * 20


def test_the_shuffles_multipliers_are_prime():
    assert all((prime % np.arange(2, 2**16)).all() for prime in _PRIMES)


def test_the_hash_is_splitmix64():
    assert hashed(1234567)[0] == 6457827717110365317


def test_draws_have_their_distributions_and_are_independent():
    random = SampleRandom(hashed(np.arange(4000)))
    first, second, normal = random.uniform(), random.uniform(), random.normal(3)
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.01
    assert scipy.stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert set(random.integers(5)) == set(range(5))


def test_some_samples_draw_what_they_would_alone():
    keys = hashed(np.arange(50))
    whole = SampleRandom(keys)
    for samples in (np.array([7, 3, 3]), np.array([49]), np.arange(50)):
        part, alone = whole.of(samples), SampleRandom(keys[samples])
        for shape in ((), (2,), (5, 9), (2,)):
            drawn = part.uniform(*shape)
            np.testing.assert_array_equal(drawn, alone.uniform(*shape))
            drawn[:] = 0  # which must not reach the next part
