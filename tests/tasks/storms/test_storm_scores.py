import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from terratrain_tasks.storms import logistic, scores
from terratrain_tasks.storms.rare_types import TypeRule


def test_the_worked_example():
    storm, said = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [20, 5, 10, 65], axis=1)
    found = scores.binary(storm, said.astype(float), said)
    expected = {"precision": 0.6667, "recall": 0.8, "f1": 0.7273, "csi": 0.5714, "hss": 0.625}
    expected |= {"pod": 0.8, "far": 0.3333, "accuracy": 0.85}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learn(seed):
    random = np.random.default_rng(seed)
    probability = random.random(80).round(1)  # with ties
    storm = (random.random(80) < probability).astype(float)
    found = scores.binary(storm, probability, probability > 0.6)
    assert found["f1"] == pytest.approx(metrics.f1_score(storm, probability > 0.6))
    assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(storm, probability))
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(storm, probability))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(storm, probability))
    kind, named = random.integers(6, size=(2, 12))
    by_type = scores.by_type(scores.confusion(kind, named, 7), list("abcdefg"))
    assert by_type["f1"].mean() == pytest.approx(metrics.f1_score(kind, named, average="macro"))


def test_events_of_one_day_do_not_narrow_the_interval():
    storm, said = np.random.default_rng(0).random((2, 60)) < 0.5
    days = np.arange(60)
    once = scores.f1_interval(storm * 1.0, said, days)
    repeated = scores.f1_interval(*(one.repeat(9) for one in (storm * 1.0, said, days)))
    assert once[0] < metrics.f1_score(storm, said) < once[1] and repeated == pytest.approx(once)


def test_calibration_recovers_the_true_probabilities_and_the_best_threshold():
    random = np.random.default_rng(0)
    logits = random.normal(0, 6, (20_000, 1))
    truth = expit(logits[:, 0] / 3 - 2)
    storm = (random.random(len(truth)) < truth).astype(float)
    probability, said = logistic.apply(logistic.fit(logits, storm), logits)
    assert np.abs(probability - truth).max() < 0.02
    best = max(metrics.f1_score(storm, truth > level) for level in np.arange(0.2, 0.6, 0.05))
    assert metrics.f1_score(storm, said) > best - 0.005


def test_separable_classes_give_no_certainty():
    logits = np.array([[-30.0], [-20], [-25], [20], [30]])
    probability, said = logistic.apply(logistic.fit(logits, logits[:, 0] > 0, 1e-3), logits)
    assert said.tolist() == [0, 0, 0, 1, 1] and 0.05 < probability.min() < probability.max() < 0.95


def test_the_refitted_head_is_a_linear_discriminant_with_flatter_priors():
    random, counts = np.random.default_rng(0), np.array([3000, 600, 100])
    kind = np.repeat([0, 1, 2, -1], [*counts, 500])
    x = (random.normal(size=(len(kind), 4)) + np.eye(4)[kind]) @ random.normal(size=(4, 4))
    rule = TypeRule(counts.tolist(), 4, "refit")
    rule.refit(rule.statistics(torch.tensor(x), torch.tensor(kind)))
    named = rule(None, torch.tensor(x).float()).argmax(1).numpy()
    theirs = LinearDiscriminantAnalysis().fit(x[kind >= 0], kind[kind >= 0])
    flatter = theirs.decision_function(x) - np.log(counts) / 2
    assert (named == flatter.argmax(1)).mean() > 0.97
    assert (named == 2).sum() > 2 * (theirs.predict(x) == 2).sum()


def test_the_other_remedies_favour_the_rare_type():
    logits, kind = torch.zeros(3, 2), torch.tensor([0, 1, -1])
    common, rare, untyped = TypeRule([400, 10], 1, "weights").loss(logits, kind)
    assert rare / common == pytest.approx((1 - 0.999**400) / (1 - 0.999**10), rel=1e-3)
    assert untyped == 0
    assert TypeRule([400, 10], 1, "adjust")(logits + torch.tensor([1, 0]), None).argmax(1).all()
    assert torch.equal(TypeRule([400, 10], 1, "none")(logits, None), logits)
