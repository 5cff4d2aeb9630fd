import hashlib
import json
import shutil
import subprocess
import zipfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest

import terratrain
from helpers import ROOT, carry_on, new_run, same_weights, trained
from terratrain.data.shards import Shards
from terratrain.launch.spec import create_run, run_spec, settings_for
from terratrain.redact import redacted
from terratrain.review.compare import _data
from terratrain.review.recall import shards_of
from terratrain.task import Task
from terratrain.tracking.run import Run


def git(*arguments, **options):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, **options)


def members(path):
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def test_a_run_with_a_map_of_its_own_is_repeated_from_other_paths(small, data, colleague):
    Path("mine").mkdir()
    data.isel(time=slice(100)).to_netcdf("mine/cube.nc")
    data.ndvi.mean("time").rename("height").to_netcdf("mine/map.nc")
    mine = ["data.source=mine/cube.nc", "data.static=[mine/map.nc]"]
    theirs = [setting.replace("mine", "theirs") for setting in mine]
    with patch("terratrain_tasks.vegetation.task.Vegetation.evaluate", Task.evaluate):
        run = trained("vegetation", *small, *mine, "trainer.steps=2")
        terratrain.export(run.run_id, "run.zip")
        colleague()
        Path("mine").rename("theirs")
        terratrain.import_run("run.zip")
        with pytest.raises(terratrain.UserError, match=r"data.static=\[FILE"):
            terratrain.rerun(run.run_id, theirs[:1])
        again = terratrain.rerun(run.run_id, theirs)
    assert again.identical
    imported, repeated = Run.find(run.run_id), Run.find(again.run_id)
    assert _data(imported) == _data(repeated)
    assert shards_of(imported, {}).fingerprint == run.spec["fingerprint"]


def test_a_colleague_sees_the_run_and_repeats_it(run_cli, small, cube, data, colleague, mlflow):
    """Fine-tuned, with a network of its own, from files that the colleague does not have."""
    shutil.copytree(cube, "mine.zarr")
    shutil.copy(ROOT / "examples" / "lstm.py", "mine.py")
    own = [*small, "data.source=mine.zarr", "model.network=mine.py", "trainer.steps=4"]
    with patch("terratrain_tasks.vegetation.task.Vegetation.evaluate", Task.evaluate):
        parent = trained("vegetation", *own)
    run = trained("vegetation", *own, f"init_from={parent.run_id}")
    scores = (run.folder / "tables/scores.csv").read_text()
    weights = (run.model_folder / "weights.safetensors").read_bytes()
    assert run_cli("export", run.run_id, "-o", "run.zip")[0] == 0
    split = json.loads(members("run.zip")[f"{run.run_id}/split.json"])
    assert set(split["train"]["groups"]).isdisjoint(split["validation"]["groups"])
    home = colleague()
    Path("mine.zarr").rename("theirs.zarr")
    Path("mine.py").unlink()

    assert "Its network is Python code" in run_cli("import", "run.zip")[1]
    client = mlflow()
    (shown,) = client.search_runs([client.get_experiment_by_name("vegetation").experiment_id])
    assert shown.info.status == "FINISHED" and shown.data.metrics["rmse"] == run.metrics["rmse"]
    code, _, error = run_cli("import", "run.zip")
    assert code == 2 and "already here" in error

    assert "data.source=FILE" in terratrain.report(run.run_id).notes[0]
    assert not terratrain.report(run.run_id, ["data.source=theirs.zarr"], "again").notes
    assert Path("again/tables/scores.csv").read_text() == scores
    assert Path("again/maps.pdf").read_bytes().startswith(b"%PDF")
    assert len(pd.read_csv("again/scores.csv")) > 50

    data.assign(ndvi=data.ndvi * 1.01).to_netcdf("other.nc")
    for setting, message in {
        "name=x": "with data.source=FILE",
        "data.source=other.nc": "is not the data",
        "seed=1": "another run",
    }.items():
        code, _, error = run_cli("rerun", run.run_id, setting)
        assert code == 2 and message in error
    assert len(Run.all()) == 1
    with patch("terratrain.tracking.forwarder.has_mlflow", lambda: False):
        again = json.loads(run_cli("rerun", run.run_id, "data.source=theirs.zarr", "--json")[1])
    assert again["identical"] and again["compared"] >= 5 and not again["changes"]
    assert (home / "runs" / again["run_id"] / "model/weights.safetensors").read_bytes() == weights


def test_a_rerun_that_differs_says_where(run_cli, monkeypatch):
    run = trained("staged")
    assert same_weights(run, Run.find(terratrain.rerun(run.run_id).run_id))
    head_loss = "example_tasks.Staged.head_loss"
    monkeypatch.setattr(head_loss, lambda task, batch: task.head(batch["noise"])[:, 0] ** 2)
    code, text, _ = run_cli("rerun", run.run_id)
    assert code == 1 and "The first to differ is loss at step 7" in text


def test_the_diff_is_that_of_the_start_and_holds_no_credential(monkeypatch, tmp_path):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "hunter2-from-env")
    Path("code.py").write_text("rate = 1\n")
    for step in ("init -q", "add code.py", "commit -qm first"):
        git(*step.split())
    shards = Shards(new_run("line").spec["shards"])  # and this process has looked once already
    Path("code.py").write_text("rate = 2\nurl = 's3://me:hunter2@host/x'\nf('hunter2-from-env')\n")
    Path("new.py").write_text("API_KEY = 'hunter2-literal'")
    monkeypatch.setattr("example_tasks.__file__", str(tmp_path / "new.py"))
    Path("scratch.py").write_text("mine = 'hunter2'")
    run = create_run(run_spec(settings_for("line", {"tags.password": "hunter2-tagged"}), shards))
    Path("code.py").write_text("rate = 3\n")
    carry_on(run).log("status", status="FINISHED", message="See https://h/x?signature=hunter2")
    files = members(terratrain.export(run.run_id)["bundle"])
    assert not [name for name, content in files.items() if b"hunter2" in content]
    git("clone", ".", "clone")
    git("apply", cwd="clone", input=files[f"{run.run_id}/uncommitted.diff"])
    assert Path("clone/code.py").read_text().startswith("rate = 2\nurl = 's3://host/x'")
    assert Path("clone/new.py").read_text() == "API_KEY = 'REDACTED'\n"


@pytest.mark.parametrize(
    "text",
    [
        "+export AWS_SECRET_ACCESS_KEY=hunter2/abc+def",
        "+  password: hunter2abc  # mine",
        '+os.environ["MLFLOW_TRACKING_TOKEN"] = "hunter2abc"',
        '+    api_key: str = "hunter2abc"',
        '+headers = {"Authorization": "Bearer hunter2.abcdefghijklmnop"}',
        "+-----BEGIN RSA PRIVATE KEY-----\n+hunter2\n+-----END RSA PRIVATE KEY-----\n",
    ],
)
def test_credentials_are_redacted_and_code_is_not(text):
    code = '\n+tokens = "parameters"\n+token = next_token(x)\n+secret = read_from_vault\n'
    clean = redacted(text + code)
    assert "hunter2" not in clean and clean.endswith(code)
    assert clean.count("\n") == (text + code).count("\n")


def test_odd_bundles_are_refused_and_leave_nothing(colleague, tmp_path):
    run = trained("line")
    whole = Path(terratrain.export(run.run_id)["bundle"])
    files, home = members(whole), colleague()
    spec, events = f"{run.run_id}/run.json", f"{run.run_id}/journal.jsonl"

    def refused(message):
        with pytest.raises(terratrain.UserError, match=message):
            terratrain.import_run("odd.zip")
        assert not list(home.glob("runs/*")) and not list(tmp_path.rglob("escaped"))

    def rewrite(changes, signed=True, **fields):
        manifest = json.loads(files["bundle.json"]) | fields
        if signed:
            manifest["sha256"] |= {k: hashlib.sha256(v).hexdigest() for k, v in changes.items()}
        with zipfile.ZipFile("odd.zip", "w") as bundle:
            for name, content in (files | changes | {"bundle.json": json.dumps(manifest)}).items():
                bundle.writestr(name, content)

    refused("is not a file")
    for content in (b"", b"text", whole.read_bytes()[:-200], whole.read_bytes()[300:]):
        Path("odd.zip").write_bytes(content)
        refused("damaged")
    for name in ("../escaped", str(tmp_path / "escaped"), f"{run.run_id}/../../escaped"):
        rewrite({name: b"x"})
        refused("outside")
    rewrite({}, format=2)
    refused("Upgrade terratrain")
    rewrite({spec: json.dumps(run.spec | {"format": 2}).encode()})
    refused("Upgrade terratrain")
    rewrite({spec: files[spec] + b" "}, signed=False)
    refused("checksum")
    rewrite({spec: b'{"format": 1}'})
    refused("damaged")
    artifact = {"event": "artifact", "time": 1, "path": f"../../../../{whole.name}"}
    rewrite({events: files[events] + json.dumps(artifact).encode() + b"\n"})
    refused("outside")
    assert terratrain.import_run(whole)["run_id"] == run.run_id
    Path("thesis.zip").write_text("precious")
    with pytest.raises(terratrain.UserError, match="not a bundle"):
        terratrain.export(run.run_id, "thesis.zip")
