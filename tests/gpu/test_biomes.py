import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

import terratrain
from helpers import trained, weights
from terratrain.data.shards import Shards
from terratrain_tasks.biomes.task import Biomes

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def test_the_contract_holds_with_a_shift():
    terratrain.check_task("biomes", [*Biomes.demo_overrides, "model.draws=19"])


def test_kmeans_equals_scikit_learn_and_predictions_the_cpus(tmp_path):
    Biomes.synthesize(source := tmp_path / "synthetic.nc", [])
    settings = ["data.space_level=0", "model.sample=64", "model.tolerance=0", "model.scan=null"]
    run = trained("biomes", f"data.source={source}", *settings)
    records = list(Shards(run.spec["shards"]).records("train"))
    points, area = (np.concatenate([one[key] for one in records]) for key in ("series", "weight"))
    starts, centroids = (weights(run)[f"kmeans.2.{key}"][1:5] for key in ("starts", "centroids"))
    expected = KMeans(4, init=starts.numpy(), tol=0).fit(points[:, 2].astype(float), None, area)
    np.testing.assert_allclose(centroids, expected.cluster_centers_, atol=1e-9)

    model = terratrain.load(run.model_uri)
    assert model.task.sample.is_cuda
    on_gpu = model.predict(source)
    model.task.cpu()
    assert on_gpu.identical(model.predict(source))
