"""`terratrain export` and `import`: a run, or a sweep with its trials, as one zip file."""

import hashlib
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from terratrain.environment import folder_in_home, home
from terratrain.errors import UserError, is_disk_full
from terratrain.files import atomic, check_format, read_json, sha256
from terratrain.models.folder import NETWORK_FILE
from terratrain.redact import redacted, redacted_json
from terratrain.review.recall import OWN_FILES, Named, artifacts, find, trials_of
from terratrain.tracking import journal
from terratrain.tracking.forwarder import forwarding
from terratrain.tracking.run import RUNNING, Run

FORMAT = 1
_MANIFEST, _SPLIT = "bundle.json", "split.json"
_ID = r"[a-f][0-9a-f]{9}"
_NAME = r"[^./\\\0][^/\\\0]*"  # never hidden, and so never ".."
_MOST_MANIFEST_BYTES = 2**26


def export(run_id: Named, output: str | Path | None = None) -> dict[str, Any]:
    """Settings, uncommitted changes, versions, split, fingerprint, metrics, plots and weights.

    Neither the data nor the checkpoints are in it, and no credential.
    """
    run = find(run_id)
    path = Path(output or f"{run.run_id}.zip").expanduser()
    if run.status == RUNNING:
        raise UserError(f"{run.run_id} is still running. Wait for it, or stop it first.")
    if path.is_dir():
        path /= f"{run.run_id}.zip"
    if path.exists() and not _is_bundle(path):
        raise UserError(f"{path} exists and is not a bundle. Choose another name.")
    runs, checksums = [run, *trials_of(run)], {}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as bundle:
        for member in runs:
            for name, content in _contents(member, is_alone=member is run):
                name = f"{member.run_id}/{name}"
                if isinstance(content, Path):
                    bundle.write(content, name, zipfile.ZIP_STORED)
                    checksums[name] = sha256(content)
                else:
                    bundle.writestr(name, content)
                    checksums[name] = hashlib.sha256(content.encode()).hexdigest()
        manifest = {"format": FORMAT, "run_id": run.run_id, "sha256": checksums}
        bundle.writestr(_MANIFEST, json.dumps(manifest, indent=1))
    return _described(run) | {"bundle": str(path), "bytes": path.stat().st_size}


def _is_bundle(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, _MANIFEST).exists()


def _contents(run: Run, is_alone: bool) -> Iterator[tuple[str, str | Path]]:
    """Text without its credentials, and the paths of files that are not text."""
    spec = {key: value for key, value in run.spec.items() if key != "parent" or not is_alone}
    yield "run.json", json.dumps(redacted_json(spec), indent=1)
    kept = artifacts(run)
    events = (
        e for e, _ in journal.read(run.journal) if e["event"] != "artifact" or e["path"] in kept
    )
    yield run.journal.name, "".join(json.dumps(redacted_json(event)) + "\n" for event in events)
    for number, state in enumerate(run.spec["code"]):
        if state["diff"]:
            yield f"uncommitted{number or ''}.diff", redacted(state["diff"])
    if split := _split(run):
        yield _SPLIT, json.dumps(split)
    own = (run.folder / name for name in (*OWN_FILES, *kept))
    for path in filter(Path.is_file, (*own, *sorted(run.model_folder.glob("[!.]*")))):
        name = path.relative_to(run.folder).as_posix()
        if path.suffix == ".json":
            yield name, json.dumps(redacted_json(read_json(path)))
        elif path.name == NETWORK_FILE or path.suffix in (".html", ".csv"):
            yield name, redacted(path.read_text(encoding="utf-8"))
        else:
            yield name, path


def _split(run: Run) -> dict[str, Any] | None:
    """The records and groups on each side, from the shards or from the bundle that it came in."""
    from terratrain.data.shards import Shards

    if (run.folder / _SPLIT).exists():
        return read_json(run.folder / _SPLIT)
    with suppress(UserError):
        shards = Shards(run.spec["shards"])
        if shards.fingerprint == run.spec["fingerprint"]:
            return {
                side: {
                    "records": numbers.tolist(),
                    "groups": sorted({shards.groups[n] for n in numbers}),
                }
                for side, numbers in shards.splits.items()
            }
    return None


def _described(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.run_id,
        "trials": [trial.run_id for trial in trials_of(run)],
        "status": run.status,
        "source": run.config["data"]["source"] or run.config["data"]["shards"],
        "fingerprint": run.spec["fingerprint"],
        "git_commit": run.spec["git_commit"],
        "uncommitted": any(state["diff"] for state in run.spec["code"]),
        "left_out": [name for state in run.spec["code"] for name in state["left_out"]],
    }


def import_run(bundle: str | Path) -> dict[str, Any]:
    """Put an exported run in TERRATRAIN_HOME and in MLflow, under its own id. None of it is run."""
    path = Path(bundle).expanduser()
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give one that `terratrain export` wrote.")
    with TemporaryDirectory(prefix=".import-", dir=folder_in_home("runs")) as staging:
        try:
            run_id = _unpack(path, Path(staging))
            staged = [_checked(Run(folder)) for folder in Path(staging).iterdir()]
            described = _described(Run(Path(staging, run_id)).refresh())
        except Exception as error:  # a broken zip or record fails in many ways
            if isinstance(error, UserError) or is_disk_full(error):
                raise
            raise UserError(
                f"{path} is damaged, or is not a terratrain bundle ({error}). Export it again."
            ) from None
        places = {run.folder: home() / "runs" / run.run_id for run in staged}
        for place in filter(Path.exists, places.values()):
            raise UserError(
                f"{place.name} is already here, and stays as it is. To import it anew, remove "
                f"{place}, or set another TERRATRAIN_HOME."
            )
        for folder in sorted(places, key=lambda folder: folder.name == run_id):
            folder.rename(places[folder])
    run = Run.find(run_id)
    with forwarding(run):
        code = [str(file) for place in places.values() for file in place.glob(NETWORK_FILE)]
    return described | {"folder": str(run.folder), "model_uri": run.model_uri, "code": code}


def _unpack(path: Path, staging: Path) -> str:
    """Gives the id of the run. Nothing is written until every name is known to stay inside."""
    with zipfile.ZipFile(path) as bundle:
        if bundle.getinfo(_MANIFEST).file_size > _MOST_MANIFEST_BYTES:
            raise ValueError(f"its {_MANIFEST} is too large")
        manifest = json.loads(bundle.read(_MANIFEST))
        check_format(manifest, FORMAT, path)
        _require_id(manifest["run_id"])
        for name in {*bundle.namelist(), *manifest["sha256"]} - {_MANIFEST}:
            if not re.fullmatch(rf"{_ID}(/{_NAME})*/?", name):
                raise ValueError(f"{name!r} is outside the folders of its runs")
        size = sum(bundle.getinfo(name).file_size for name in manifest["sha256"])
        if size > shutil.disk_usage(staging).free:
            raise UserError(f"{path} unpacks to {size / 1e9:.1f} GB, more than {home()} has free.")
        for name, checksum in manifest["sha256"].items():
            if sha256(Path(bundle.extract(name, staging))) != checksum:
                raise ValueError(f"{name} does not match its checksum")
    return manifest["run_id"]


def _require_id(text: str) -> None:
    if not re.fullmatch(_ID, text):
        raise ValueError(f"{text!r} is not an id")


def _checked(run: Run) -> Run:
    """Other commands read every run in a home, and follow the ids and paths in its journal."""
    run.refresh()
    if not (run.name and run.spec["created"] > 0 and run.spec["versions"] and run.journal.exists()):
        raise ValueError(f"the record of {run.run_id} is not whole")
    for other in (
        run.spec.get("parent"),
        run.result.get("best"),
        *(t["run_id"] for t in run.trials),
    ):
        _require_id(other or run.run_id)
    for event, _ in journal.read(run.journal):
        if event["event"] == "artifact" and not (
            re.fullmatch(rf"{_NAME}(/{_NAME})*", event["path"])
            and (run.folder / event["path"]).is_file()
        ):
            raise ValueError(f"{event['path']!r} is outside it")
    return run
