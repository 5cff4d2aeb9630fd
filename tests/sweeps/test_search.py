import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import terratrain
from helpers import COMMAND, cli, cli_json, leftovers, same_weights, start, trained, wait_until
from terratrain.tracking import journal
from terratrain.tracking.run import Run
from terratrain_sweeps.search import Search

SEARCH = ["sweep", "search", "task=line", "trainer.precision=fp32", "cluster.cpus=2"]


def starts(run_id):
    return sum(event["event"] == "start" for event, _ in journal.read(Run.find(run_id).journal))


def test_failures_stop_nothing_and_settings_rank_by_their_mean_over_seeds(
    cube, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path / ("long" * 30)))
    Path(tmp_path, "long" * 30).mkdir()
    grid = ["seed=[1,2]", "trainer.lr=[0.001,0.03]", "model.fault=[null,nan,memory]"]
    result = cli_json(*SEARCH, "trainer.steps=30", *(f"+sweep.grid.{axis}" for axis in grid))
    assert not leftovers() and len(result["trials"]) == 12
    by_fault = {
        None: ("FINISHED", ""),
        "nan": ("FAILED", "diverged"),
        "memory": ("FAILED", "Out of memory"),
    }
    for trial in result["trials"]:
        status, cause = by_fault[trial["config"]["model"]["fault"]]
        assert trial["status"] == status and cause in trial["message"]
    alone = [
        trained("line", "trainer.steps=30", "trainer.lr=0.03", f"seed={seed}") for seed in (1, 2)
    ]
    scores = [run.metrics["val_loss"] for run in alone]
    first, second = result["analysis"]["ranking"]
    assert (
        first["mean"] == pytest.approx(statistics.mean(scores)) and first["mean"] < second["mean"]
    )
    assert result["best"]["metrics"]["val_loss"] == pytest.approx(min(scores))


def test_a_lucky_seed_does_not_win():
    def finished(setting, seed, loss):
        run = Run.create({"overrides": {"setting": setting, "seed": seed}})
        run.log_metrics(1, {"val_loss": [loss or 0]})
        run.log("status", status="FINISHED" if loss else "FAILED")
        return run.refresh()

    losses = {"lucky": [0.1, 0.9], "steady": [0.4, 0.3], "fragile": [0.05, None]}
    runs = [finished(name, *pair) for name, values in losses.items() for pair in enumerate(values)]
    ranking = Search.from_overrides("search", {"task": "line"}).rank(runs)
    assert [entry["overrides"]["setting"] for entry in ranking] == ["steady", "lucky", "fragile"]
    assert ranking[0]["run_ids"][0] == runs[3].run_id


@pytest.mark.slow
def test_optuna_with_pruning_and_then_random_search_in_one_process():
    space = [
        "task=line",
        "sweep.log_uniform.trainer.lr=[1e-6,0.05]",
        "sweep.choice.trainer.clip=[0,1]",
    ]
    result = terratrain.sweep(
        "search", [*space, "sweep.samples=12", "sweep.prune=true", "trainer.steps=200"]
    )
    pruned = [trial for trial in result.trials if trial.message.startswith("Pruned")]
    assert len(result.trials) == 12 and pruned and all(trial.steps < 200 for trial in pruned)
    assert {trial.status for trial in result.trials} == {"FINISHED", "KILLED"}
    assert result.best.steps == 200 and result.best.config["trainer"]["lr"] > 1e-3
    assert terratrain.resume(result.sweep_id).trials == result.trials

    result = terratrain.sweep(
        "search", [*space, "sweep.samples=3", "sweep.sampler=random", "sweep.grid.seed=[1,2]"]
    )
    assert len({trial.config["trainer"]["lr"] for trial in result.trials}) == 3
    assert [trial.status for trial in result.trials] == ["FINISHED"] * 6 and not leftovers()


@pytest.mark.slow
def test_a_trial_whose_process_dies_is_retried_a_bounded_number_of_times(tmp_path):
    settings = [
        "trainer.steps=300",
        "trainer.checkpoint_every=5",
        "model.fault=kill",
        "sweep.retries=1",
    ]
    result = cli_json(*SEARCH, *settings, f"sweep.grid.model.marker=[null,{tmp_path}/once]")
    always, once = result["trials"]
    assert (always["status"], starts(always["run_id"])) == ("FAILED", 2) and "died" in always[
        "message"
    ]
    assert once["status"] == "FINISHED" and once["resumed_from"] > 0


@pytest.mark.slow
def test_a_sweep_stopped_in_every_way_resumes_without_repeating_a_trial():
    settings = ["trainer.steps=200", "trainer.checkpoint_every=20"]
    command = [*SEARCH, *settings, "model.pause=0.015", "sweep.grid.seed=[1,2,3,4,5,6,7,8,9]"]
    done = {}

    def trials(status):
        runs = (run.refresh() for run in Run.all() if not run.is_sweep)
        return [run for run in runs if run.status == status and run.checkpointed]

    def is_midway():
        return len(trials("FINISHED")) > len(done) and any(r.step < 100 for r in trials("RUNNING"))

    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL):
        driver = start(*command, "--json", process_group=0)
        wait_until(is_midway)
        # A scheduler signals the whole job, Ray included.
        (os.kill if number == signal.SIGKILL else os.killpg)(driver.pid, number)
        output, _ = driver.communicate(timeout=60)
        wait_until(lambda: not leftovers(), 60)
        if number != signal.SIGKILL:
            assert driver.returncode == 128 + number
            assert all(run.checkpointed == run.step for run in trials("KILLED"))
            assert {t["status"] for t in json.loads(output)["trials"]} == {"FINISHED", "KILLED"}
        (sweep,) = (run for run in terratrain.runs() if run["kind"] == "sweep")
        assert sweep["status"] == "KILLED"
        command = ["resume", sweep["run_id"]]
        done = {run.run_id: starts(run.run_id) for run in trials("FINISHED")} | done

    result = cli_json(*command)
    assert [trial["status"] for trial in result["trials"]] == ["FINISHED"] * 9
    assert all(starts(run_id) == count for run_id, count in done.items())
    resumed = next(trial for trial in result["trials"] if trial["resumed_from"])
    unbroken = trained("line", *settings, f"seed={resumed['config']['seed']}")
    assert same_weights(Run.find(resumed["run_id"]), unbroken)


@pytest.mark.slow
def test_trials_may_have_several_workers_and_all_failing_is_an_error():
    done = cli(
        *SEARCH, "trainer.workers=2", "trainer.steps=30", "sweep.grid.model.fault=[raise]", code=1
    )
    assert "No trial finished" in done.stderr and "planted" in done.stderr and not leftovers()


def test_explicit_settings_win_over_presets_in_a_grid_and_ranges_suit_their_keys(cube):
    settings = [
        "task=vegetation",
        f"data.source={cube}",
        "model.layers=1",
        "sweep.grid.model=[527k,3m]",
    ]
    models = [t["config"]["model"] for t in terratrain.sweep("search", settings, True)["trials"]]
    assert [(model["layers"], model["width"]) for model in models] == [(1, 128), (1, 256)]
    ranges = {"sweep.uniform.trainer.weight_decay": "[0,1]", "sweep.uniform.trainer.steps": "[1,9]"}
    space = Search.from_overrides("search", {"task": "line", **ranges}).space()
    assert [type(values.high) for values in space.values()] == [float, int]


@pytest.mark.slow
def test_a_mistyped_metric_stops_early_and_changed_data_does_not_resume(cube):
    data = xr.load_dataset(cube)
    for name in ("a.nc", "b.nc"):
        data.to_netcdf(name)
    settings = ["task=vegetation", "trainer.steps=2", "sweep.grid.data.source=[a.nc,b.nc]"]
    done = cli("sweep", "search", *settings, "sweep.metric=rsme", code=2)
    (sweep,) = (run for run in Run.all() if run.is_sweep)
    assert f"terratrain resume {sweep.run_id} sweep.metric=NAME" in done.stderr
    result = terratrain.resume(sweep.run_id, ["sweep.metric=rmse"])
    assert result.status == "FINISHED" and "rmse" in result.summary
    (data * 2).to_netcdf("c.nc")
    os.replace("c.nc", "b.nc")  # noqa: PTH105
    with pytest.raises(terratrain.UserError, match="data has changed"):
        terratrain.resume(sweep.run_id)


@pytest.mark.slow
def test_only_the_cores_of_the_allocation_count():
    def one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    settings = ["task=line", "sweep.grid.seed=[1]", "trainer.workers=2"]
    assert "only 1 cores" in cli("sweep", "search", *settings, code=2, preexec_fn=one_core).stderr


@pytest.mark.slow
def test_a_sweep_joins_the_cluster_at_ray_address_and_leaves_it_running():
    script = f"""
import os, subprocess
from terratrain.launch.ray import ray_running
with ray_running(cpus=2, gpus=0):
    import ray
    there = os.environ | {{"RAY_ADDRESS": ray.get_runtime_context().gcs_address}}
    subprocess.run({[*COMMAND, *SEARCH, "sweep.grid.seed=[1,2]"]}, env=there, check=True)
    assert len(ray._private.state.jobs()) == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    assert [run.refresh().status for run in Run.all()] == ["FINISHED"] * 3
