"""The main job as a new user meets it."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import xarray as xr

import terratrain
from helpers import COMMAND, ROOT, leftovers, namespace_or_skip
from manual import shown_commands
from terratrain.environment import _CACHES, NO_TELEMETRY
from terratrain.tracking.store import connect

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def fresh_environment(tmp_path):
    """Without what makes MLflow hold its telemetry back, or what our own import has set."""
    dropped = (
        "CI",
        "PYTEST_",
        "GITHUB_",
        "XDG_",
        "RAY_",
        "MLFLOW_",
        "PYTHONPATH",
        *_CACHES,
        *NO_TELEMETRY,
    )
    (tmp_path / "user").mkdir()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {"HOME": str(tmp_path / "user")}


def traced(command, tmp_path):
    """Run with only loopback up. Give the output, and every address that was tried or bound."""
    isolated = namespace_or_skip("-n", "ip link set lo up", needs=["strace", "ip"])
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "0", "-e", calls, "-o", "trace"]
    done = subprocess.run(
        [*isolated, *strace, *command],
        env=fresh_environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', Path("trace").read_text())
    return done, set(addresses)


def test_the_demo_does_the_whole_job_on_loopback_and_leaves_nothing_behind(
    tmp_path, run_cli, monkeypatch
):
    done, addresses = traced([*COMMAND, "demo", "--json"], tmp_path)
    assert addresses and addresses <= LOOPBACK
    assert not list((tmp_path / "user").iterdir()) and not leftovers()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "trace", "user"]
    assert all(re.match(r"\d/4 |Preparing|Sweep |size=", line) for line in done.stderr.splitlines())

    result = json.loads(done.stdout)
    assert {Path(picture).name for picture in result["pictures"]} >= {"law.png", "prediction.png"}
    assert "The 20 synthetic points give L =" in result["summary"]
    forecast = xr.load_dataset(result["prediction"])
    assert forecast.ndvi.notnull().all() and forecast.attrs["synthetic"]
    client = connect()
    runs = client.search_runs([client.get_experiment_by_name("demo-synthetic").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    trials = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(trials) == 20 and {run.info.status for run in runs} == {"FINISHED"}
    best = min(trials, key=lambda run: run.data.metrics["val_loss"])
    champion = client.get_model_version_by_alias("vegetation-synthetic-demo", "champion")
    assert champion.run_id == best.info.run_id and parent.data.metrics["alpha"] > 0
    assert client.list_artifacts(parent.info.run_id, "reports")[0].path == "reports/law.html"
    monkeypatch.setattr("terratrain.tracking.forwarder.has_mlflow", lambda: False)
    follow_the_manual(result, run_cli)


def follow_the_manual(demo, run_cli):
    """The README and the page on results, as shown, with the demo's sweep for their own."""
    shutil.copy(demo["data"], "cube.nc")
    sweep, results = demo["sweep_id"], (ROOT / "docs/results.md").read_text()
    ids = {"SWEEP_ID": sweep, "RUN_ID": sweep, "OTHER_ID": terratrain.trials(sweep)["run_id"][0]}
    for name, *rest in shown_commands((ROOT / "README.md").read_text() + results):
        if name == "import":
            Path("home").rename("first-home")
        if name not in ("demo", "train", "sweep", "submit", "ui"):
            code, _, error = run_cli(name, *(ids.get(word, word) for word in rest))
            assert code == 0, error
    assert {"law.pdf", "ranking.csv", "best"} <= {path.name for path in Path("figures").iterdir()}
    exec(re.findall(r"(?s)```python\n(.*?)```", results)[0], ids)
    assert len(ids["trials"]) == 20 and {"model.width", "val_loss"} <= set(ids["trials"])
    assert "<img" in ids["sweep"]._repr_html_()


@pytest.mark.slow
def test_several_workers_stay_on_loopback_and_need_no_compiler(small, tmp_path):
    command = [
        "env",
        "PATH=/nowhere",
        *COMMAND,
        "train",
        "vegetation",
        *small,
        "trainer.workers=2",
        "trainer.zero=3",
    ]
    _, addresses = traced(command, tmp_path)
    assert addresses and addresses <= LOOPBACK
    assert not list((tmp_path / "user").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(origin, tmp_path, cube):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "docs", "tests")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted)
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
        package = shutil.move(next(source.glob("dist/*.whl")), tmp_path)
    else:
        for step in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm a"):
            subprocess.run(["git", *step.split()], cwd=source, check=True)
        package = f"git+file://{source}"
    # The new environment borrows our dependencies, as a plain folder: our own install is not read.
    venv.create("env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "env/bin/python"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", *install, package], check=True)
    shutil.rmtree(source)
    where = subprocess.check_output(
        [python, "-c", "import terratrain_conf as c; print(c.__file__)"]
    )
    assert where.decode().startswith(str(site))
    # Both hold the same files, so one demo is enough.
    train = ["train", "vegetation", f"data.source={cube}", "model=527k", "trainer.steps=1"]
    command, made = (["demo"], "prediction") if origin == "wheel" else (train, "model_uri")
    output = subprocess.check_output([tmp_path / "env/bin/terratrain", *command, "--json"])
    assert Path(json.loads(output)[made]).exists()
