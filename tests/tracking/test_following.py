"""A shared home, in which jobs write journals and one `terratrain ui` writes the store."""

import json
import os
import shutil
import socket
import time
import urllib.request
from pathlib import Path

import psutil
import pytest

import terratrain
from helpers import cli, leftovers, new_run, start, trained, wait_until
from terratrain.tracking import follow, journal, system
from terratrain.tracking.forward import is_behind, read_cursor
from terratrain.tracking.forwarder import forwarding
from terratrain.tracking.owner import Owner
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect


def tracked(run):
    return connect().get_run(read_cursor(run)["run"])


def test_a_round_reads_only_the_journals_that_grew(home, monkeypatch):
    live = new_run("line")
    ended = [Run.create(live.spec) for _ in range(5)]
    for run in ended:
        run.log("status", status="KILLED")
    live.log("status", status="RUNNING")
    monkeypatch.setattr(follow, "_RECHECKS_A_ROUND", 2)
    (damaged := Run.create(live.spec)).log("artifact", path="plots/deleted.png")
    follower = follow.Follower(home / "runs")
    while not follower.pause:
        follower.send()
    assert [run.run_id for run in Run.all() if is_behind(run)] == [damaged.run_id]
    shutil.rmtree(damaged.folder)

    opened, read = set(), journal.read
    monkeypatch.setattr(journal, "read", lambda path, *at: opened.add(path) or read(path, *at))
    live.log("metrics", step=1, points={"k_air (°C)": [(1, 3.0)]})
    follower.send()
    assert opened - {damaged.journal} == {live.journal}
    assert tracked(live).data.metrics == {"k_air __C_": 3.0}

    ended[0].log("status", status="RUNNING")
    for _ in range(4):
        follower.send()
    assert tracked(ended[0]).info.status == "RUNNING"
    follower.mark_dead()
    follower.send()
    assert tracked(live).info.status == tracked(ended[0]).info.status == "KILLED"


def test_a_run_has_a_name_a_description_and_system_metrics(tmp_path, monkeypatch):
    run = trained("line", "trainer.lr=0.01", "tags.who=me")
    monkeypatch.setattr(system, "_EVERY_SECONDS", 0.01)
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho '97, 4000, 350.5'; echo '[N/A], 5, [N/A]'"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    spec = run.spec | {"given": ["trainer.lr", "tags.who", "data.pieces"]}
    with (other := Run.create(spec)).active(), system.recording_system(other):
        wait_until(lambda: journal.last(other.journal)["event"] == "system")
    terratrain.sync()
    about = tracked(run).data.tags["mlflow.note.content"]
    assert about.startswith(f"val_loss **{run.metrics['val_loss']:.4g}**") and run.run_id in about
    assert tracked(other).info.run_name == "line lr=0.01 pieces=3"
    assert 0 < tracked(other).data.metrics["system/system_memory_usage_percentage"] < 100
    of_gpus = [value for name, value in tracked(other).data.metrics.items() if "gpu_" in name]
    assert sorted(of_gpus) == [5, 97, 350.5, 4000] and other.metrics == {}


def test_jobs_and_other_hosts_leave_the_embedded_store_alone(home, monkeypatch):
    run = trained("line")

    def is_left_alone(reason):
        with forwarding(run), pytest.raises(terratrain.UserError, match=reason):
            terratrain.register(run.run_id, "line")
        return not list(home.glob("mlflow.db")) and not list(run.folder.glob("forwarder*"))

    with monkeypatch.context() as job:
        job.setenv("TERRATRAIN_JOB", run.run_id)
        assert is_left_alone("A job cannot")
    with Owner("login2", 5000).announced():
        assert is_left_alone("Run this command on login2")
        assert terratrain.runs()[0]["status"] == "FINISHED"
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 61)
        assert Owner.find() is None


@pytest.mark.slow
def test_the_ui_shows_a_running_job_and_owns_the_store(home, monkeypatch):
    """It is killed in the end, and takes its server with it."""
    ui = start("ui")
    try:
        address = ui.stdout.readline().split()[3].partition("/#")[0]
        port = address.rpartition(":")[2]
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in (tunnel := ui.stdout.readline())
        assert tunnel.endswith(f"@{socket.gethostname()}\n")
        assert f"{address}/" in (second := cli("ui").stdout) and "already served" in second

        with (run := new_run("line")).active():
            run.log_metrics(1, {"loss": [0.5]})
            wait_until(lambda: not is_behind(run))
            query = f"{address}/api/2.0/mlflow/runs/get?run_id={read_cursor(run)['run']}"
            shown = json.load(urllib.request.urlopen(query))["run"]
            assert (shown["info"]["status"], shown["data"]["metrics"][0]["value"]) == (
                "RUNNING",
                0.5,
            )

        monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
        monkeypatch.setenv("no_proxy", "")
        uri = terratrain.register((done := trained("line")).run_id, "line")["model_uri"]
        assert terratrain.load(uri).run_id == done.run_id
        assert connect().tracking_uri == address
        assert home / "mlflow.db" not in map(Path, (f.path for f in psutil.Process().open_files()))
    finally:
        ui.kill()
        ui.wait()
    wait_until(lambda: not leftovers(), 20)
    assert connect().tracking_uri.startswith("sqlite:")
