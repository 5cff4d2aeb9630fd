"""Jobs on a real Slurm: a shared file system, and neither S3 nor an MLflow server."""

import json
import math
import os
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import terratrain
from cluster.slurm import NODES, ask, slurm
from helpers import ROOT, cli, cli_json, losses, same_weights, trained, wait_until
from terratrain.tracking import journal
from terratrain.tracking.run import Run

pytestmark = pytest.mark.cluster
ON_TWO = ["cluster.nodes=2", "cluster.partition=batch", "cluster.time=30"]
ODD = "a 'b' \"c\" $(touch owned) `touch owned`\n#SBATCH --hold"


@pytest.fixture(scope="module", autouse=True)
def scheduler():
    with slurm() as variables, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", variables["SLURM_CONF"])
        yield


def ended(job, seconds=900):
    deadline = time.monotonic() + seconds
    while (status := terratrain.status(job["run_id"]))["queue"]:
        assert time.monotonic() < deadline, terratrain.logs(job["run_id"])
        time.sleep(1)
    print(*terratrain.logs(job["run_id"]).values(), sep="\n")
    return status


def starts(run):
    return [event["step"] for event, _ in journal.read(run.journal) if event["event"] == "start"]


def test_a_run_on_two_nodes_has_the_code_and_settings_of_its_submission(tmp_path, monkeypatch):
    folder = tmp_path / "it's $(touch owned) here"
    shutil.copytree(ROOT / "tests" / "example_tasks", folder / "plugin")
    monkeypatch.setenv("PYTHONPATH", str(folder / "plugin"))
    monkeypatch.setenv("TERRATRAIN_HOME", str(folder / "home"))
    monkeypatch.chdir(folder)
    Path("mine.yaml").write_text("steps: 20\nprecision: fp32\nzero: 2\n")
    settings = ["trainer=mine.yaml", f"name={ODD}", *ON_TWO, "cluster.options=[--hold]"]
    job = json.loads(cli("submit", "slurm", "--json", "--", "train", "line", *settings).stdout)
    Path("mine.yaml").write_text("steps: 5\n")
    Path("plugin", "example_tasks.py").write_text("raise SystemExit('edited')")
    assert terratrain.status(job["run_id"])["queue"].startswith("PENDING")
    ask("scontrol", "release", job["job_id"])
    status = ended(job)
    assert (status["status"], status["workers"], status["name"]) == ("FINISHED", list(NODES), ODD)
    assert not list(tmp_path.rglob("owned")) and not list(tmp_path.rglob("mlflow.db"))
    alone = trained("line", "trainer.steps=20")
    np.testing.assert_allclose(losses(Run.find(job["run_id"])), losses(alone), rtol=1e-5)


def test_status_names_a_killed_rank_and_the_run_resumes_and_is_cancelled():
    settings = ["trainer.steps=100000", "model.pause=0.05", "trainer.checkpoint_every=10"]
    job = cli_json("train", "line", *settings, "cluster=slurm", *ON_TWO)
    run = Run(Path(os.environ["TERRATRAIN_HOME"], "runs", job["run_id"]))
    wait_until(lambda: run.refresh().checkpointed, 300)
    (second,) = (
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if str(run.folder) in process.info["cmdline"] and process.info["environ"]["RANK"] == "1"
    )
    second.kill()
    status = ended(job)
    assert status["status"] == "FAILED"
    assert status["message"].startswith("Worker 1 on n2 was killed by SIGKILL")

    cli("resume", run.run_id, "cluster.nodes=1")
    assert "still in the queue" in cli("resume", run.run_id, code=2).stderr
    wait_until(lambda: run.refresh().step > run.resumed_from > 0, 300)
    assert cli_json("cancel", run.run_id)["status"] == "KILLED"
    assert ended(job)["message"] == "It was cancelled." and run.refresh().checkpointed == run.step


def test_a_sweep_that_meets_its_time_limit_requeues_and_equals_an_unbroken_one(home):
    settings = ["trainer.steps=300", "trainer.precision=fp32"]
    sweep = ["sweep", "search", "task=line", *settings, "model.pause=0.1"]
    job = cli_json(
        *sweep, "sweep.grid.seed=[1,2,3,4,5,6]", "cluster=slurm", *ON_TWO, "cluster.cpus=1"
    )
    submitted = time.monotonic()

    def trials(status):
        return [run for run in Run.all() if not run.is_sweep and run.refresh().status == status]

    first, *_ = wait_until(lambda: trials("FINISHED"), 600)
    # Three minutes before its limit, a job is told to save.
    minutes = math.floor((time.monotonic() - submitted) / 60) + 3
    ask("scontrol", "update", f"JobId={job['job_id']}", f"TimeLimit={minutes}")
    wait_until(lambda: "Restarts=1" in ask("scontrol", "show", "job", job["job_id"]), 180)
    ask("scontrol", "update", f"JobId={job['job_id']}", "TimeLimit=30")
    assert trials("KILLED") and terratrain.status(job["run_id"])["status"] == "RUNNING"
    assert ended(job)["counts"] == {"FINISHED": 6, "waiting": 0}

    assert not (home / "mlflow.db").exists() and terratrain.sync() == 7

    done = trials("FINISHED")
    assert starts(first) == [0] and any(run.resumed_from for run in done)
    assert {place for run in done for place in run.places} == set(NODES)
    for run in done:
        assert same_weights(run, trained("line", *settings, f"seed={run.config['seed']}"))


def test_doctor_asks_the_scheduler_and_then_the_nodes():
    checks = cli_json("doctor", "cluster=slurm", "cluster.partition=absent", code=1)["checks"]
    assert checks[-1]["status"] == "failed" and "partition" in checks[-1]["detail"]
    job = terratrain.submit("slurm", ["doctor", *ON_TWO, "cluster.cpus=1"])
    assert ended(job)["status"] == "FINISHED"
    assert "MB/s over gloo" in terratrain.logs(job["run_id"])["job"]
