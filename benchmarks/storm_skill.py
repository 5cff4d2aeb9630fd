"""The storm model's scores at the size `tiny`.

python benchmarks/storm_skill.py controls     single sensors, shuffled labels, a seasonal cue
python benchmarks/storm_skill.py types        the remedies for rare types
python benchmarks/storm_skill.py radar FILE   reconstructions of a real radar sequence
"""

import json
import sys
from unittest.mock import patch

import numpy as np
import torch

import terratrain
from common import temporary_home
from terratrain.plugins import task_class
from terratrain.task import SampleRandom
from terratrain_tasks.storms.autoencoder import squared_error
from terratrain_tasks.storms.sevir import open_sevir

STORMY = "data.period=[2020-10-31T00:00,2020-10-31T11:10]"  # of the Brisbane sequence
MASKS = 50


def synthetic(folder, *settings):
    task_class("storms").synthesize(folder, settings)
    return folder


def train(source, *settings):
    common = [f"data.source={source}", "model=tiny", "data.scored_leads=[0]", "cluster.cpus=1"]
    return terratrain.train("storms", [*common, *settings])


def show(**figures):
    print(json.dumps(figures), flush=True)


def controls(folder):
    plain = synthetic(folder / "plain", "seed=1")
    seasonal = synthetic(folder / "seasonal", "seed=1", "seasonal=true")
    cases = [(plain, f"data.sensors=[{name}]") for name in ("ir069", "ir107", "vil", "vis")]
    cases += [(plain, f"data.shuffle_labels={value}") for value in ("false", "true")]
    cases += [(seasonal, f"model.date={value}") for value in ("true", "false")]
    for source, setting in cases:
        metrics = train(source, setting).metrics
        show(data=source.name, setting=setting, f1=metrics["storm_f1"], roc_auc=metrics["roc_auc"])


def types(folder):
    """A run's own test split has one or two storms of the rarest types, so a larger set scores."""
    test = synthetic(folder / "test", "seed=10", "events=5000", "frames=9")
    test = open_sevir(test).sel(lead=[0])
    test = test.isel(id=test["event_type"] != "").load()
    for seed in (11, 12, 13):
        source = synthetic(folder / "train", f"seed={seed}", "frames=9")
        model = terratrain.load(train(source, f"seed={seed}").model_uri)
        scores = {}
        for remedy in ("refit", "adjust", "none"):  # these train alike, and differ only afterwards
            model.task.type_rule.remedy = remedy
            scores[remedy] = model.evaluate(test).metrics["type_macro_f1"]
        weighted = train(source, f"seed={seed}", "model.rare_types=weights").model_uri
        scores["weights"] = terratrain.load(weighted).evaluate(test).metrics["type_macro_f1"]
        show(seed=seed, **scores)


def radar(_, path):
    """The test frames alone, each under many masks."""
    for settings in ([], [STORMY]):
        shards = terratrain.prepare("storms", [f"data.source={path}", *settings])
        for seed in range(3):
            run = train(path, f"seed={seed}", *settings)
            task = terratrain.load(run.model_uri).task.cpu()
            autoencoder, own = task.representation.autoencoder_of(0)
            frames = [task.unpack(one)["image0"][:, 0] for one in shards.records("evaluation")]
            images = autoencoder.grid.coarsened(torch.as_tensor(np.concatenate(frames)))
            images = images.repeat(MASKS, 1, 1)
            keys = np.random.default_rng(0).integers(2**62, size=len(images), dtype=np.uint64)
            order = torch.as_tensor(autoencoder.grid.shuffled(SampleRandom(keys)))
            *guesses, truth = autoencoder(images, own, order)
            ours, mean = (squared_error(guess, truth).mean().item() for guess in guesses)
            in_run = run.metrics["reconstruction_skill_precipitation"]
            about = {"settings": settings, "seed": seed, "frames": len(images) // MASKS}
            show(**about, skill=1 - ours / mean, in_run=in_run)


if __name__ == "__main__":
    with (
        temporary_home() as folder,
        patch("terratrain.tracking.forwarder.has_mlflow", return_value=False),
    ):
        {"controls": controls, "types": types, "radar": radar}[sys.argv[1]](folder, *sys.argv[2:])
