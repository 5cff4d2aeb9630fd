import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

import terratrain
from helpers import fit_together, losses, new_run, series, task_and_batches, trained, weights
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream


@pytest.mark.parametrize(("method", "error"), [("levenberg-marquardt", 1e-6), ("lbfgs", 1e-3)])
def test_solve_finds_the_exact_solution(method, error):
    run = trained("decay", f"model.method={method}", "trainer.steps=150")
    t = torch.linspace(0, 1, 101, dtype=torch.float64)[:, None]
    found = terratrain.load(run.model_uri).task.cpu().solution(t)
    assert (found - torch.exp(-t)).abs().max() < error
    assert (np.diff(losses(run)) <= 0).all()


def test_reduce_equals_scikit_learn():
    run = trained("kmeans")
    records = list(Shards(run.spec["shards"]).records("train"))
    x, ids = (np.concatenate([record[key] for record in records]) for key in ("x", "id"))
    expected = KMeans(3, init=np.eye(3), max_iter=8, tol=0).fit(
        x.astype(float), sample_weight=1 + ids % 3
    )
    np.testing.assert_allclose(weights(run)["centres"], expected.cluster_centers_, atol=1e-12)
    assert losses(run)[-1] == pytest.approx(expected.inertia_)


def test_three_workers_give_the_answer_of_one():
    cases = [
        ("kmeans",),
        ("decay", "trainer.steps=12"),
        ("decay", "trainer.steps=12", "model.method=lbfgs"),
    ]
    runs = [new_run(*case) for case in cases]
    fit_together(runs, 3)
    for run, case in zip(runs, cases, strict=True):
        alone = trained(*case)
        np.testing.assert_allclose(losses(run), losses(alone), rtol=1e-4)
        torch.testing.assert_close(weights(run), weights(alone), atol=1e-5, rtol=0)


def test_validation_counts_each_sample_once_on_any_workers():
    runs = [new_run("line", f"trainer.zero={zero}", "trainer.batch_size=4") for zero in (1, 3)]
    fit_together(runs, 2)
    for run in runs:
        task, _ = task_and_batches(run)
        task.load_state_dict(weights(run))
        stream = Stream(task, Shards(run.spec["shards"]), "validation")
        assert stream.size % 2, "the samples must not divide evenly for this to test anything"
        batch = {k: torch.as_tensor(v) for k, v in stream.ordered(np.arange(stream.size)).items()}
        expected = (task.loss(batch) * batch["weight"]).sum() / batch["weight"].sum()
        assert series(run, "val_loss")[-1] == (12, pytest.approx(expected.item(), abs=1e-6))
