import shlex
from pathlib import Path

import pytest

import terratrain
from helpers import new_run, same_weights, trained
from terratrain.config.overrides import split, text_of
from terratrain.files import write_json
from terratrain.tracking.run import Run
from terratrain_sweeps.gpt_scaling import GPTScaling
from terratrain_sweeps.plan import chains


def planned(*overrides):
    return GPTScaling.from_overrides("gpt_scaling", split(overrides))


def test_each_size_is_one_chain_whose_runs_share_their_warm_up(cube):
    settings = [f"data.source={cube}", "trainer.steps=800", "sweep.sizes=[8k,2x16,3x32]"]
    sweep = planned(*settings, "sweep.max_flops=4e11")
    trials = sweep.check()
    found = chains(trials, sweep.trunk)
    assert [chain.forks for chain in found] == [[70, 140, 280], [70, 140, 280, 560]]
    assert {round(t.settings.trainer.warmup * t.spec["steps"]) for t in trials} == {20}
    cosine = planned(*settings, "trainer.schedule=cosine")
    assert len(chains(cosine.check(), cosine.trunk)) == 8


def test_counts_equal_the_formulas(cube):
    (trial,) = planned(f"data.source={cube}", "sweep.sizes=[24x1024]", "sweep.budgets=1").check()
    layers, width, context, tokens = 24, 1024, 24, 3072
    maps_in, maps_out = (4 + 3 * 5) * width, (4 + 7 + 2) * width
    blocks = layers * (12 * width**2 + 13 * width) + 2 * width + context * width
    assert trial.spec["parameters"] == blocks + maps_in + 10 * width + maps_out + width + 11
    # Features take no gradient, and the decoder runs for two leads.
    decoder = 2 * (4 * 10 * width + 6 * maps_out)
    each = 6 * 12 * layers * width**2 + 12 * layers * context * width + 4 * maps_in + decoder
    assert trial.cost.flops == tokens * each
    # Korthikanti et al. (2022) count 17 values a unit, a layer and a token.
    activations = trial.cost.bytes - 16 * trial.spec["parameters"]
    assert activations == pytest.approx(4 * 17 * width * layers * tokens, rel=0.15)


@pytest.mark.slow
def test_a_branch_equals_a_run_of_its_own_under_either_split(cube):
    settings = [f"data.source={cube}", "sweep.sizes=[1x8]", "trainer.steps=40", "sweep.budgets=2"]
    settings += ["sweep.splits=[random,hexagon]"]
    listed = terratrain.sweep("gpt_scaling", settings, dry_run=True)
    assert not Run.all() and 0 < 3600 * listed["device_hours"] < 2 * listed["seconds"]
    result = terratrain.sweep("gpt_scaling", settings)
    assert [trial.resumed_from for trial in result.trials] == [0, 14, 0, 14]
    assert [t.metrics["flops"] for t in result.trials] == [t["flops"] for t in listed["trials"]]
    assert result.best.config["data"]["split"] == "hexagon" and result.analysis["points"] == 2
    assert not result.analysis["supported"] and result.analysis["next_run"] is None
    drawn = {path.stem for path in Path(result.folder).glob("plots/*.png")}
    assert {"splits", "best_scores", "best_maps"} <= drawn
    branch = Run.find(result.trials[1].run_id)
    own = [f"{key}={text_of(value)}" for key, value in branch.spec["overrides"].items()]
    assert same_weights(branch, trained("vegetation", settings[0], *own, "cluster.cpus=1"))


def test_the_recommended_command_trains_the_best_model_of_a_planted_law(cube):
    """The runs' losses and times are synthetic."""
    sizes = "sweep.sizes=[10k,30k,100k,300k,1M]"
    sweep = planned(
        f"data.source={cube}", sizes, "trainer=large", "trainer.steps=8", "trainer.batch_size=16"
    )
    top, trials = Run.create(sweep.spec()), sweep.check()
    for trial in trials:
        spec = trial.spec | {"overrides": trial.overrides}
        run, size, tokens = Run.create(spec), spec["parameters"], spec["tokens"]
        metrics = {"val_loss": 1 + 60 / size**0.5 + 4 / tokens**0.5, "flops": 6 * size * tokens}
        run.log_metrics(1, {k: [v] for k, v in (metrics | {"step_seconds": size / 1e6}).items()})
        run.log("status", status="FINISHED")
        run.model_folder.mkdir()
        write_json(run.model_folder / "terratrain.json", {"format": 1, "facts": trial.shards.facts})
        top.log("trial", run_id=run.run_id)
    budget = 6 * 225 * 3072**2  # the best size is 225 times the tokens, so 8 steps
    for given in ({"flops": budget}, {"hours": budget / 6 / 384 / 1e6 / 3600}):
        command = terratrain.fit_law(top.run_id, **given)["next_run"]["command"]
        run = new_run(*shlex.split(command)[2:])
        assert run.config["trainer"]["recompute"]  # from the preset
        assert run.spec["parameters"] == pytest.approx(225 * 3072, rel=0.15)
        assert 6 * run.spec["parameters"] * run.spec["tokens"] == pytest.approx(budget, rel=0.07)
    assert terratrain.fit_law(top.run_id, flops=1e30)["next_run"] is None
