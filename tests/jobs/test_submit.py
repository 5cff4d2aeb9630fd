"""What is sent to a queue. tests/cluster sends it to real ones."""

import base64
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from threading import Thread

import pytest
import yaml

import terratrain
from helpers import ROOT, carry_on, new_run, wait_until
from terratrain import UserError
from terratrain.tracking.run import Run

ODD = "a 'b' \"c\" $(touch owned) `touch owned` $HOME\n#SBATCH --hold"
PASSWORD = "s3cret".upper()  # not spelled out, since a run records uncommitted code


def program(folder, name, body):
    (folder / name).write_text(f"#!/bin/bash\n{body}\n")
    (folder / name).chmod(0o755)


def test_a_script_keeps_text_as_text_and_a_password_out_of_every_file(tmp_path, monkeypatch):
    (folder := tmp_path / ODD).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TERRATRAIN_HOME", str(folder / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:{PASSWORD}@127.0.0.1:9")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    program(tmp_path, "sbatch", 'bash job.sh >"$OUT"; echo 7')
    program(tmp_path, "module", 'printf "%s\\0" "$2"')
    program(tmp_path, "srun", 'printf "%s\\0" "$PWD" "$TERRATRAIN_HOME" "$TERRATRAIN_URLS"')
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    url = f"https://ada:{PASSWORD}@127.0.0.1:9/cube.zarr"
    Path("mine.yaml").write_text(yaml.safe_dump({"modules": [ODD], "account": "geo"}))
    settings = [f"name={ODD}", f"data.source={url}", "cluster=mine.yaml"]
    job = terratrain.submit("slurm", ["train", "line", *settings])

    module, directory, home, urls, _ = (tmp_path / "out").read_text().split("\0")
    assert (module, directory, home) == (ODD, str(folder), str(folder / "home"))
    assert list(json.loads(urls).values()) == [url] and not list(tmp_path.rglob("owned"))
    script = Path(job["folder"], "job.sh").read_text()
    assert "#SBATCH --account=geo" in script and "--hold" not in script.partition("\n\n")[0]
    written = [path for path in folder.rglob("*") if path.is_file() and "code" not in path.parts]
    assert written and not any(PASSWORD.encode() in path.read_bytes() for path in written)


def test_a_manifest_carries_the_settings_the_network_and_the_code(tmp_path, monkeypatch, small):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:{PASSWORD}@127.0.0.1:9")
    network = tmp_path / "lstm.py"
    network.write_bytes((ROOT / "examples" / "lstm.py").read_bytes())
    command = ["train", "vegetation", *small, f"name={ODD}", f"model.network={network}"]
    manifest = terratrain.submit("kubernetes", command, dry_run=True)["script"]
    assert PASSWORD not in manifest and "owned" not in manifest
    ray_job, packed = yaml.safe_load_all(manifest)
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(packed["binaryData"]["job.zip"])))
    request = json.loads(archive.read("job.json"))["request"]
    assert request["config"]["name"] == ODD and archive.read("network.py") == network.read_bytes()

    archive.extractall(tmp_path / "job")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "job" / "code")}
    show = (
        "import terratrain.plugins as p; print(p.__file__, p.installed('task')['line'].dist._path)"
    )
    found = subprocess.check_output([sys.executable, "-P", "-c", show], env=environment, text=True)
    assert found.count(str(tmp_path / "job" / "code")) == 2
    assert ray_job["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}


@pytest.mark.parametrize(
    ("scheduler", "settings", "reason"),
    [
        ("slurm", ["cluster.account=a b"], "cluster.account cannot be"),
        ("slurm", ["cluster.partition=a\n"], "cluster.partition cannot be"),
        ("slurm", ["cluster.options=['--qos=a\n#SBATCH --hold']"], "cluster.options cannot be"),
        ("slurm", ["cluster.time=2 hours"], "HOURS:MM:SS"),
        ("slurm", ["cluster.time=3:59"], "no time to train"),
        ("slurm", ["data.source=absent.nc"], "absent.nc"),
        (
            "slurm",
            ["cluster.gpus=4", "cluster.nodes=1", "trainer.workers=8"],
            "Raise cluster.nodes",
        ),
        ("slurm", [f"cluster.storage=s3://ada:{PASSWORD}@bucket"], "AWS_ACCESS_KEY_ID"),
        ("kubernetes", [f"data.source=https://ada:{PASSWORD}@127.0.0.1/a.nc"], "cluster.secrets"),
        ("kubernetes", ["cluster.volumes.cubes=data"], "absolute path"),
    ],
)
def test_what_a_queue_could_not_run_is_refused_at_once(scheduler, settings, reason, home):
    with pytest.raises(UserError, match=reason) as refusal:
        terratrain.submit(scheduler, ["train", "line", *settings], dry_run=True)
    assert PASSWORD not in str(refusal.value) and not list(home.glob("jobs/*"))


def test_nodes_follow_from_the_workers():
    settings = ["trainer.workers=12", "cluster.gpus=8", "cluster.container=tt.sif"]
    settings.append("cluster.options=[--qos=long,--hold]")
    script = terratrain.submit("slurm", ["train", "line", *settings], dry_run=True)["script"]
    assert {"#SBATCH --nodes=2", "#SBATCH --gres=gpu:8", "#SBATCH --qos=long"} <= set(
        script.splitlines()
    )
    assert "apptainer exec --nv" in script


def test_status_logs_and_cancel_serve_a_run_on_this_machine():
    run = new_run("line", "trainer.steps=100000")
    (training := Thread(target=carry_on, args=[Run(run.folder)])).start()
    wait_until(lambda: run.refresh().step)
    assert terratrain.status(run.run_id[:5])["status"] == "RUNNING"
    assert terratrain.cancel(run.run_id)["message"] == "It was cancelled."
    training.join()
    assert f"saved step {run.refresh().step}" in terratrain.logs(run.run_id)["events"]


def test_a_run_that_waits_for_nodes_is_alive_and_keeps_a_request_to_stop():
    run = new_run("line")
    with run.driven():
        run.log("status", status="RUNNING")
        run.request_stop("Enough.")
        assert not run.mark_if_dead()
        assert carry_on(Run(run.folder)).message == "Enough."
    assert run.stop_request() is None
