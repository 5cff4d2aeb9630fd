"""Each part of the method against an independent reference."""

import numpy as np
import pytest
import pywt
import torch
import xarray as xr
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics

from terratrain_tasks.biomes import baselines, koppen, matching, noise, scan
from terratrain_tasks.biomes.model import KMeans, nearest
from terratrain_tasks.biomes.units import Conversion
from terratrain_tasks.biomes.wavelets import approximation


@pytest.mark.parametrize("wavelet", ["haar", "db2", "db4", "sym5", "bior2.2"])
def test_the_transform_equals_pywavelets(wavelet):
    random = np.random.default_rng(0)
    for length, level in zip(random.integers(16, 200, 12), random.integers(0, 5, 12), strict=True):
        expected = values = random.normal(size=length)
        for _ in range(level):
            expected = pywt.dwt(expected, wavelet, "periodization")[0]
        found = approximation(length, wavelet, level) @ values
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_worked_examples_hold():
    averages = approximation(10, "haar", 1) @ [1, 1, 2, 2, 0.5, 0, 0, 0, 3, 1] / np.sqrt(2)
    np.testing.assert_allclose(averages, [1, 2, 0.25, 0, 2])
    haar = approximation(2, "haar", 1, periodic=False).toarray()
    assert (haar @ [[1, 2], [3, 4]] @ haar.T).item() == pytest.approx(5)
    smooth = approximation(8, "db2", 1) @ np.arange(1, 9)
    np.testing.assert_allclose(smooth, [4.760279, 3.725003, 6.553430, 10.417133], atol=1e-6)


def lloyd(points, weight, starts):
    kmeans = KMeans({1: 1, len(starts): 1}, points.shape[1], tolerance=0)
    kmeans.centroids[1:] = torch.as_tensor(starts)
    kmeans.is_used[:] = kmeans.is_moving[:] = True
    points, weight = torch.as_tensor(points), torch.as_tensor(weight)
    while kmeans.is_moving.any():
        kmeans.move(kmeans.statistics(points, weight), points)
    return kmeans


@pytest.mark.parametrize("seed", range(4))
def test_kmeans_and_its_scores_equal_scikit_learn(seed):
    random, k = np.random.default_rng(seed), 2 + seed
    points, weight = random.normal(size=(200, 5)) + 280, random.uniform(0.2, 1, 200)
    expected = cluster.KMeans(k, init=points[:k], tol=0).fit(points, sample_weight=weight)
    centroids, inertia = lloyd(points, weight, points[:k]).best(k)
    order = expected.cluster_centers_.mean(axis=1).argsort()
    np.testing.assert_allclose(centroids, expected.cluster_centers_[order], atol=1e-9)
    assert inertia * weight.sum() == pytest.approx(expected.inertia_)

    kmeans = lloyd(points, np.ones(200), points[:k])
    scores = scan.scores(kmeans, [k], points, np.ones(200), 200).loc[k]
    labels = nearest(points, kmeans.best(k)[0])
    assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(points, labels), 1e-5)
    expected_score = metrics.calinski_harabasz_score(points, labels)
    assert scores["calinski_harabasz"] == pytest.approx(expected_score)


def test_an_empty_class_is_refilled():
    points = np.array([[0.0], [1], [10], [11], [30]])
    centroids, _ = lloyd(points, np.ones(5), [[0.0], [10], [1000]]).best(3)
    assert centroids.ravel().tolist() == [0.5, 10.5, 30]


def test_the_scores_of_two_plain_clusters():
    points = np.array([[0.0], [1], [2], [10], [11], [12]])
    labels = np.arange(6) // 3
    assert scan.silhouette(cdist(points, points), labels, np.ones(6)) == pytest.approx(0.865657)
    assert scan.calinski_harabasz(154, 4, 6, 2) == pytest.approx(150)


def test_matching_is_optimal_where_greed_fails():
    shared = np.array([[10, 9, 0], [9, 0, 0], [0, 1, 5]])
    old, new = np.indices((3, 3)).reshape(2, -1).repeat(shared.ravel(), axis=1)
    area = np.ones(34)
    assert matching.renumbering(old, new, area).tolist() == [1, 0, 2]
    assert matching.shifted_share(old, new, area) == pytest.approx(0.323529, abs=1e-6)
    assert baselines.adjusted_mutual_information(old, new, area) == pytest.approx(0.476073)
    assert matching.correlation(shared)[0, 1] == pytest.approx(
        np.corrcoef(old == 0, new == 1)[0, 1]
    )


@pytest.mark.parametrize("months_on", [0, 6])
def test_koppen_classes_of_known_climates(months_on):
    known = {
        "Af": (26, 1, 200, 200),
        "Am": (26, 1, 350, 40),
        "Aw": (26, 1, 200, 10),
        "BWh": (25, 8, 5, 5),
        "BSk": (10, 12, 25, 25),
        "Csa": (16, 8, 10, 100),
        "Cfb": (10, 7, 60, 60),
        "Dwa": (5, 20, 100, 5),
        "Dfd": (-14, 28, 40, 40),
        "ET": (-8, 14, 30, 30),
        "EF": (-20, 14, 30, 30),
    }
    mean, swing, summer, winter = np.array(list(known.values())).T[..., None]
    month = (np.arange(12) + months_on) % 12
    rain = np.where((month >= 3) & (month < 9), summer, winter)
    codes = koppen.classify(mean - swing * np.cos(2 * np.pi * month / 12), rain)
    assert [koppen.CLASSES[code - 1] for code in codes] == list(known)


@pytest.mark.parametrize(
    ("name", "units", "value", "expected"),
    [
        ("tas", "K", 283.15, 10),
        ("TMAX", "degrees_Fahrenheit", 50, 10),
        ("tmin", "°C", 10, 10),
        ("pr", "kg m-2 s-1", 1 / 86400, 30),
        ("precip", "kg/m/m/s", 1 / 86400, 30),
        ("prcp", "mm per day", 1, 30),
        ("pr", "mm/m", 30, 30),
        ("ppt", "inches", 1, 25.4),
    ],
)
def test_units_of_monthly_data(name, units, value, expected):
    conversion = Conversion.of(xr.DataArray(name=name), units, 30.4)
    days = 30 if conversion.is_daily_rate else 1
    assert value * conversion.scale * days + conversion.offset == pytest.approx(expected)


def test_the_chance_of_any_false_call_is_alpha():
    random, calls = np.random.default_rng(0), []
    for seed in range(150):
        months = random.gamma(2, size=(8, 2, 16 * 4)) + random.normal(size=16 * 4)
        test = noise.ChangeTest(noise.dealings([9, 7], 1, seed), 2)
        calls.append(test.p_values(test.add(months)).min() <= 0.1)
    assert 0.03 < np.mean(calls) < 0.16


def test_years_with_a_memory_are_dealt_in_blocks():
    weather = np.random.default_rng(0).normal(size=(2, 50, 1, 32))
    lasting = weather[..., 2:] + weather[..., 1:-1] + weather[..., :-2]
    assert noise.block_years(list(weather), np.ones(50)) == 1
    assert noise.block_years(list(lasting), np.ones(50)) >= 3
    dealt = noise.dealings([12, 12], 3, seed=0)
    assert (dealt.sum(axis=1) == 12).all() and dealt[0, :12].all()
    assert (np.ptp(dealt.reshape(-1, 8, 3).astype(int), axis=2) == 0).all()
