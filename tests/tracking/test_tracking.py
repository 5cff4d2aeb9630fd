import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import terratrain
from helpers import ROOT, carry_on, cli_json, new_run, run_past, series, start, trained, wait_until
from mlflow_server import mlflow_server
from terratrain.hosts import free_port
from terratrain.tracking import journal
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect


def tracked(run_id):
    client = connect()
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    (found,) = client.search_runs(experiments, f"tags.`terratrain.run_id` = '{run_id}'")
    return client.get_run(found.info.run_id)


def history(run_id, name="loss"):
    points = connect().get_metric_history(tracked(run_id).info.run_id, name)
    return sorted((point.step, point.value) for point in points)


def test_a_run_is_in_mlflow_whole(small, tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    long_text = "x" * 7000
    done = start(
        "train", "vegetation", *small, "name=it's `mine`", f"tags.long={long_text}", "--json"
    )
    output, progress = done.communicate()
    result = json.loads(output)
    assert progress.splitlines()[0] == "Preparing shards" and "arning" not in progress
    assert all(line.startswith(("Preparing", "Run ", "it's")) for line in progress.splitlines())

    run, found = Run.find(result["run_id"]), tracked(result["run_id"])
    assert (found.info.status, found.info.run_name) == ("FINISHED", "it's `mine`")
    assert found.data.params["model.context"] == "24"
    assert found.data.tags["mlflow.source.git.commit"] == commit
    assert found.data.tags["version.deepspeed"] == "0.20.4"
    assert found.inputs.dataset_inputs[0].dataset.digest == run.spec["fingerprint"]
    of_training = {k: v for k, v in found.data.metrics.items() if not k.startswith("system/")}
    assert "system/cpu_utilization_percentage" in found.data.metrics
    assert of_training == pytest.approx(result["metrics"])
    assert {"samples_per_second", "data_wait", "memory_gb", "mfu"} < set(found.data.metrics)
    assert history(run.run_id) == series(run) and len(series(run)) == 12
    artifacts = Path(connect().download_artifacts(found.info.run_id, "", str(tmp_path)))
    assert yaml.safe_load((artifacts / "config.yaml").read_text())["tags"]["long"] == long_text
    assert (artifacts / "plots/scores.png").exists() and len(found.outputs.model_outputs) == 1


def test_sending_again_doubles_nothing():
    run = carry_on(new_run("line", "trainer.checkpoint_every=1"), stop_at=5)
    assert terratrain.sync() == 1
    assert tracked(run.run_id).info.status == "KILLED"
    carry_on(run)
    assert (terratrain.sync(), terratrain.sync(), terratrain.sync(afresh=True)) == (1, 0, 1)
    assert history(run.run_id) == series(run)
    assert tracked(run.run_id).info.status == "FINISHED"
    assert len(tracked(run.run_id).outputs.model_outputs) == 2


def test_what_was_deleted_in_mlflow_holds_up_nothing_else():
    stopped = carry_on(new_run("line", "trainer.checkpoint_every=1"), stop_at=5)
    with pytest.raises(terratrain.UserError, match="KILLED at step 5 of 12"):
        terratrain.register(stopped.run_id, "early")
    terratrain.sync()
    connect().delete_experiment(tracked(stopped.run_id).info.experiment_id)
    carry_on(stopped)
    later = trained("line")
    with pytest.raises(terratrain.UserError, match=f"refused {stopped.run_id}"):
        terratrain.sync()
    assert history(later.run_id) == series(later)


def test_a_line_cut_short_spoils_no_other(tmp_path):
    path = tmp_path / "journal"
    journal.append(path, "note", text="first")
    with path.open("a") as file:
        file.write('{"event": "note", "te')
    assert [event["text"] for event, _ in journal.read(path)] == ["first"]
    journal.append(path, "note", text="second")
    assert [event["text"] for event, _ in journal.read(path)] == ["first", "second"]


def test_values_that_are_not_finite_are_never_logged():
    run = trained("line")
    run.log_metrics(20, {"score": [1.0, float("nan"), float("inf")]})
    assert series(run, "score") == [(18, 1.0)]


@pytest.mark.slow
def test_the_next_command_marks_a_dead_run_and_no_live_one():
    process = start("train", "line", "trainer.steps=100000", "model.pause=0.01")
    run = run_past(400)
    assert [entry["status"] for entry in cli_json("runs")["runs"]] == ["RUNNING"]
    with pytest.raises(terratrain.UserError, match="still running"):
        terratrain.resume(run.run_id)
    terratrain.sync()
    process.kill()
    process.wait()
    assert [entry["status"] for entry in cli_json("runs")["runs"]] == ["KILLED"]
    assert tracked(run.run_id).info.status == "KILLED"


@pytest.mark.slow
def test_a_server_that_is_down_or_dies_loses_nothing(tmp_path, monkeypatch):
    port = free_port("127.0.0.1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    never_up = start("train", "line", "--json")
    output, progress = never_up.communicate()
    assert never_up.returncode == 0 and "terratrain sync" in progress
    run_ids = [json.loads(output)["run_id"]]

    with mlflow_server(tmp_path, port):
        process = start("train", "line", "trainer.steps=1200", "model.pause=0.01", "--json")
        run = run_past(50)
        wait_until(lambda: list(run.folder.glob("mlflow-*.json")))
    assert run.refresh().status == "RUNNING"
    run_ids.append(json.loads(process.communicate()[0])["run_id"])

    with mlflow_server(tmp_path, port):
        assert cli_json("sync") == {"synced": 2}
        for run_id in run_ids:
            assert history(run_id) == series(Run.find(run_id))
            assert tracked(run_id).info.status == "FINISHED"
        terratrain.register(run_ids[1], "remote")
        assert terratrain.load("models:/remote@champion").run_id == run_ids[1]


@pytest.mark.slow
def test_eight_commands_at_once_in_a_new_home(small):
    processes = [
        start("train", "vegetation", *small, f"seed={n}", "cluster.cpus=1", "--json")
        for n in range(8)
    ]
    for process in processes:
        output, progress = process.communicate()
        assert process.returncode == 0 and "sync" not in progress, progress
        assert len(history(json.loads(output)["run_id"])) == 12


def test_training_and_predicting_need_neither_ray_nor_mlflow(small, cube):
    script = f"""
import sys
sys.modules["ray"] = sys.modules["mlflow"] = None
import terratrain
run = terratrain.train("vegetation", {small})
print(terratrain.load(run.model_uri).predict({str(cube)!r}, 2).sizes["time"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\n"
    assert terratrain.sync() == 1


def test_gpu_check_says_when_there_is_no_gpu():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, ROOT / "benchmarks/gpu_check.py"], env=hidden)
    assert output.startswith(b"No GPU here")
