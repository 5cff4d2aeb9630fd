import json
import os
import pty
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from helpers import COMMAND, leftovers, start, wait_until

POWERS = (10**6, 10**7, 10**8, 10**9)


@pytest.mark.parametrize("command", [["train", "vegetation"], ["sweep", "gpt_scaling"]])
@pytest.mark.parametrize(
    ("change", "setting", "message"),
    [
        (None, "data.source=absent.nc", "absent.nc does not exist. Check the path"),
        (None, "data.source=null", "Add data.source=FILE"),
        (None, f"data.source={__file__}", "Give NetCDF or Zarr"),
        (None, "data.target=ndvy", "Did you mean 'ndvi'"),
        (None, "data.variables=[ndvi,wind]", "Unknown variable 'wind'"),
        (None, "trainer.step=3", "Did you mean 'trainer.steps'"),
        (None, "model.context=500", "shorter than the context"),
        (None, "data.period=[1980,1990]", "runs from 2004-01-01"),
        (lambda d: d.isel(time=0, drop=True), "seed=0", "no time axis"),
        (lambda d: d.assign_coords(time=np.arange(184)), "seed=0", "no time axis"),
        (lambda d: d.assign(ndvi=d.ndvi * np.nan), "seed=0", "Every value of 'ndvi' is missing"),
        (lambda d: d.assign(ndvi=d.ndvi * 0 + 0.3), "seed=0", "'ndvi' is constant"),
        (
            lambda d: d.assign(temperature=d.ndvi * np.nan),
            "seed=0",
            "Leave it out of data.variables",
        ),
        (lambda d: d.where(d.time < d.time[150]), "seed=0", "held-out years"),
        (lambda d: d.isel(time=slice(10)), "seed=0", "shorter than the context"),
        (lambda d: d.drop_vars("lat"), "seed=0", "no latitude"),
        (lambda d: d.assign_coords(lat=d.lat * 1e5), "seed=0", "not in degrees"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing_half_done(
    run_cli, cube, home, command, change, setting, message
):
    if change:
        change(xr.load_dataset(cube)).to_netcdf("bad.nc")
    code, output, error = run_cli(
        *command, f"data.source={'bad.nc' if change else cube}", setting, "--json"
    )
    assert (code, output, error.count("Error: ")) == (2, "", 1)
    assert message in error and "Traceback" not in error
    assert not (home / "runs").exists()
    assert all((folder / "manifest.json").exists() for folder in home.glob("shards/*/"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train vegitation", "Did you mean 'vegetation'"),
        ("sweep gpt-scaling", "Did you mean 'gpt_scaling'"),
        ("sweep search", "Name the task"),
        ("sweep search task=line", "nothing to search"),
        ("sweep search task=line sweep.grid.sead=[1,2]", "Did you mean 'seed'"),
        ("sweep search task=line sweep.uniform.trainer.lr=[1,2,3]", "[low,high]"),
        ("sweep search task=line sweep.uniform.trainer.lr=[-1.0,2]", "trainer.lr cannot be -1.0"),
        ("sweep search task=line sweep.grid.trainer.workers=[1,999]", "asks for 999 workers"),
        ("sweep search task=line sweep.choice.seed=[1,2] sweep.samples=99999", "the limit is"),
        ("sweep gpt_scaling model.width=8", "Use sweep.sizes"),
        ("sweep gpt_scaling sweep.grid.data.split=[random]", "Use sweep.splits"),
        ("sweep gpt_scaling sweep.sizes=[big]", "sweep.sizes cannot be 'big'"),
        ("fit-law abc", "No run or sweep"),
        ("fit-law absent.csv", "absent.csv"),
        ("resume abc", "No run or sweep"),
        ("register abc --name x", "No run or sweep"),
        ("inspect absent.nc", "does not exist"),
        ("predict model input.nc -o out.txt", "End its name in .nc"),
        ("predict model same.nc -o same.nc", "would replace the input"),
        ("synth vegetation -o a.nc year=3", "Did you mean 'years'"),
    ],
)
def test_other_mistakes(run_cli, home, arguments, message):
    Path("same.nc").touch()
    code, _, error = run_cli(*arguments.split())
    assert code == 2 and message in error
    assert not (home / "runs").exists()


def test_every_command_says_where_its_results_are_and_what_is_next(run_cli):
    def both(*arguments):
        code, text, _ = run_cli(*arguments)
        assert code == 0 and "Next:\n  terratrain " in text
        return json.loads(run_cli(*arguments, "--json")[1])

    both("synth", "vegetation", "-o", "cube.nc", "rows=3", "columns=4", "years=5")
    assert both("inspect", "cube.nc")["locations"] == 12
    assert "vegetation" in both("tasks")["tasks"]
    shards = both("prepare", "vegetation", "data.source=cube.nc")["shards"]
    run = both("train", "vegetation", f"data.shards={shards}", "trainer.steps=3")
    assert (run["steps"], run["resumed_from"]) == (3, 0) and run["metrics"]["val_loss"] > 0
    assert both("resume", run["run_id"])["status"] == "FINISHED"
    assert both("runs")["runs"][0]["run_id"] == run["run_id"]
    uri = both("register", run["run_id"], "--name", "green")["model_uri"]
    assert (
        both("predict", uri, "cube.nc", "-o", "out.zarr", "--horizon", "48D")["sizes"]["time"] == 3
    )
    assert both("evaluate", uri, "cube.nc")["metrics"]["rmse"] > 0
    assert both("sync") == {"synced": 0}
    assert {check["status"] for check in both("doctor")["checks"]} == {"ok"}
    search = ["sweep", "search", "task=line", "sweep.grid.seed=[1,2,3]", "--dry-run"]
    assert "3 trials would run" in run_cli(*search)[1] and len(both("runs")["runs"]) == 2
    rows = [f"{n},{d},{2 + 400 / n**0.3 + 900 / d**0.4}" for n in POWERS for d in POWERS]
    Path("runs.csv").write_text("\n".join(["parameters,tokens,loss", *rows]))
    assert both("fit-law", "runs.csv", "--report", "law.html")["beta"] == pytest.approx(0.4)
    assert "<img" in Path("law.html").read_text()


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "click" in imports.stderr
    assert not [
        name for name in ("torch", "numpy", "mlflow", "ray") if f" {name}\n" in imports.stderr
    ]


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "train", "line", "trainer.steps=400", "model.pause=0.01", "name=[red]x"]
    process = subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    assert process.wait() == 0
    assert all(text in screen.decode() for text in ("━", " left", "[red]x"))


@pytest.mark.slow
def test_the_ui_serves_the_runs_and_stops_cleanly(run_cli):
    run_cli("train", "line")
    server = start("ui")
    try:
        address = server.stdout.readline().split()[3].partition("/#")[0]
        assert address.startswith("http://127.0.0.1:")
        with urllib.request.urlopen(
            f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=line"
        ) as reply:
            assert json.load(reply)["experiment"]["name"] == "line"
    finally:
        server.send_signal(signal.SIGTERM)
    assert server.wait(30) == 0
    wait_until(lambda: not leftovers(), 20)
    assert [path.name for path in Path().iterdir()] == ["home"]
