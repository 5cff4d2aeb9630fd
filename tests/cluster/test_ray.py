"""Sweeps and runs on a Ray of three hosts with private disks."""

import json
import secrets

import numpy as np
import pytest

import terratrain
from cluster import services
from cluster.hosts import OWN_ADDRESS, ray_cluster
from helpers import cli, cli_json, losses, start, trained, wait_until
from terratrain.tracking.run import Run

pytestmark = pytest.mark.cluster
STORAGE = f"cluster.storage={services.STORAGE}/tests"


@pytest.fixture(scope="module")
def three_hosts():
    """One core and one pretend GPU each."""
    with services.team_server(OWN_ADDRESS) as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in (variables | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}).items():
            patch.setenv(name, value)
        with ray_cluster(2, "--cpus=1", "--gpus=1") as (address, hosts):
            patch.setenv("RAY_ADDRESS", address)
            yield hosts


def test_doctor_finds_what_is_wrong_and_tries_the_rest(three_hosts):
    checks = {check["name"]: check for check in cli_json("doctor", "cluster=ray", code=1)["checks"]}
    failed = {name for name, check in checks.items() if check["status"] == "failed"}
    assert failed == {"gpus", "node storage"}, checks
    assert "cluster.storage=s3://" in checks["node storage"]["detail"]
    assert all(f"{host.name} GPU 0" in checks["all-reduce"]["detail"] for host in three_hosts)


def test_a_driver_without_the_token_is_refused(three_hosts, monkeypatch):
    command = ("train", "line", "cluster=ray", STORAGE)
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    assert "RAY_AUTH_TOKEN" in cli(*command, code=2).stderr
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    assert "Without a token" in cli(*command, code=2).stderr


def test_a_run_on_three_hosts_equals_one_here_and_a_failure_names_its_worker(three_hosts):
    settings = ["trainer.steps=20", "trainer.precision=fp32"]
    on_ray = ["train", "line", *settings, "cluster=ray", STORAGE, "trainer.workers=3"]
    run = Run.find(cli_json(*on_ray, "trainer.zero=3")["run_id"])
    assert len(set(run.places)) == 3 and run.model_uri
    np.testing.assert_allclose(losses(run), losses(trained("line", *settings)), rtol=1e-5)

    cli(*on_ray, "model.fault=raise", "name=faulty", code=1)
    (failed,) = (run for run in Run.all() if run.name == "faulty")
    status = terratrain.status(failed.run_id)
    assert status["status"] == "FAILED" and "Worker" in status["message"]
    assert "planted" in status["message"] and "in fail\n" in cli("logs", failed.run_id).stdout


def test_a_scaling_sweep_outlives_a_host_and_each_run_is_in_mlflow_once(
    three_hosts, cube, monkeypatch, home
):
    from mlflow import MlflowClient

    settings = [f"data.source={cube}", "sweep.sizes=[1x16,1x24,2x32]", "sweep.budgets=2"]
    settings += ["trainer.steps=400", "trainer.batch_size=16", "trainer.checkpoint_every=20"]
    settings += ["experiment=lost-host", "trainer.optimizer=adamw"]
    on_ray = ["cluster=ray", STORAGE, "cluster.parameters_per_gpu=12k"]
    driver = start("sweep", "gpt_scaling", *settings, *on_ray, "--json")

    def spanning():
        assert driver.poll() is None, driver.communicate()
        runs = (run.refresh() for run in Run.all() if not run.is_sweep)
        return [r for r in runs if len(r.places) == 2 and r.status == "RUNNING" and r.checkpointed]

    (victim, *_), hosts = wait_until(spanning, 600), {host.name: host for host in three_hosts}
    places = [place.split()[0] for place in victim.places]
    assert len(set(places)) == 2
    lost = next(name for name in places if name in hosts)
    hosts[lost].kill()
    output, errors = driver.communicate(timeout=1200)
    assert driver.returncode == 0, errors
    result = json.loads(output)
    assert [trial["status"] for trial in result["trials"]] == ["FINISHED"] * 6
    assert victim.refresh().resumed_from > 0 and lost not in " ".join(victim.places)
    by_size = sorted(result["trials"], key=lambda trial: trial["metrics"]["parameters"])
    assert [t["config"]["trainer"]["workers"] for t in by_size] == [1, 1, 1, 1, 2, 2]

    client = MlflowClient()
    recorded = client.search_runs([client.get_experiment_by_name("lost-host").experiment_id])
    by_id = {run.data.tags["terratrain.run_id"]: run for run in recorded}
    assert len(recorded) == 7 and {run.info.status for run in recorded} == {"FINISHED"}
    for trial in result["trials"]:
        history = client.get_metric_history(by_id[trial["run_id"]].info.run_id, "loss")
        steps = sorted(point.step for point in history)  # a longer run's begin where it branched
        assert steps == list(range(1 if trial["steps"] == 200 else 141, trial["steps"] + 1))

    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name)
    unbroken = {t["name"]: t for t in cli_json("sweep", "gpt_scaling", *settings)["trials"]}
    for trial in result["trials"]:
        ours, theirs = (Run.find(t["run_id"]) for t in (trial, unbroken[trial["name"]]))
        np.testing.assert_allclose(losses(ours), losses(theirs), rtol=1e-4)
        assert ours.metrics["val_loss"] == pytest.approx(theirs.metrics["val_loss"], rel=1e-4)
