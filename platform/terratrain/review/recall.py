"""A past run's record, and the data that it trained on."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from terratrain.config.compose import restore
from terratrain.config.overrides import flatten, merge, parse
from terratrain.config.settings import RESUMABLE_KEYS, Settings
from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.plugins import settings_class
from terratrain.results import RunResult, SweepResult, differing
from terratrain.tracking import journal
from terratrain.tracking.run import FINISHED, Run

if TYPE_CHECKING:
    import pandas as pd

    from terratrain.data.shards import Shards
    from terratrain.task import Task

Named = str | RunResult | SweepResult

NETWORK = "network.py"
OWN_FILES = (NETWORK, "initial.safetensors")  # a run's copies of what could change under it
_FREE_KEYS = (
    *("data.*", "name", "experiment", "tags*", "cluster.cpus"),  # the fingerprint checks the data
    *(key for key in RESUMABLE_KEYS if key.startswith("trainer.")),
)


def find(named: Named) -> Run:
    run = Run.find(named if isinstance(named, str) else Path(named.folder).name)
    run.mark_if_dead()
    return run.refresh()


def result(run_id: Named) -> RunResult | SweepResult:
    """What `train` or `sweep` returned, for any run in TERRATRAIN_HOME."""
    run = find(run_id)
    return SweepResult.of(run) if run.is_sweep else RunResult.of(run)


def trials(sweep_id: Named) -> pd.DataFrame:
    """A row for each of a sweep's trials: its status, the settings that vary, and its metrics."""
    sweep = result(sweep_id)
    if not isinstance(sweep, SweepResult):
        raise UserError(f"{sweep.run_id} is a run, not a sweep. `terratrain runs` lists both.")
    return sweep.to_dataframe()


def artifacts(run: Run) -> list[str]:
    """The plots, tables and pages that it logged and still has, by their paths in its folder."""
    logged = (
        event["path"] for event, _ in journal.read(run.journal) if event["event"] == "artifact"
    )
    return [path for path in dict.fromkeys(logged) if (run.folder / path).is_file()]


def trials_of(sweep: Run) -> list[Run]:
    runs = (sweep.sibling(trial["run_id"]).refresh() for trial in sweep.trials)
    return [run for run in runs if run.exists]


def ranked_trials(sweep: Run) -> list[Run]:
    """Those that finished, the best first."""
    ranking = sweep.result.get("analysis", {}).get("ranking", [])
    order = [run_id for setting in ranking for run_id in setting["run_ids"]]
    finished = {run.run_id: run for run in trials_of(sweep) if run.status == FINISHED}
    if not finished:
        raise UserError(
            f"No trial of {sweep.run_id} has finished. Run: terratrain resume {sweep.run_id}"
        )
    return [finished[run_id] for run_id in dict.fromkeys([*order, *finished]) if run_id in finished]


def changes_in_code(first: Run, second: Run) -> list[str]:
    versions = differing({"then": first.spec["versions"], "now": second.spec["versions"]})
    changes = [f"{name} {was['then']} to {was['now']}" for name, was in versions.items()]
    for field, what in (("commit", "the git commit"), ("diff", "the uncommitted changes")):
        then, now = ({state[field] for state in run.spec["code"]} - {""} for run in (first, second))
        changes += [what] * (then != now)
    return changes


def settings_of(run: Run, texts: Mapping[str, str]) -> Settings:
    """With overrides for where the data is now and how to compute, and always on this machine."""
    config = {key: value for key, value in run.config.items() if key not in ("sweep", "cluster")}
    changes = parse(settings_class(config["task"]), texts)
    for key in texts:
        if not any(fnmatch(key, pattern) for pattern in _FREE_KEYS):
            raise UserError(
                f"With {key}, it would be another run: use `terratrain train`. Here you may set "
                f"{', '.join(_FREE_KEYS)}."
            )
    moved = {"data": {"shards": None}} if "data.source" in texts else {}
    return restore(merge(config, moved, changes))


def shards_of(run: Run, texts: Mapping[str, str]) -> Shards:
    """Those in this home, the run's own or a rerun's, unless the overrides name data."""
    from terratrain.data.prepare import prepare
    from terratrain.data.shards import Shards

    settings = settings_of(run, texts)
    kept = None if any(key.startswith("data.") for key in texts) else _kept_shards(run)
    files = _keys_of_files(run)
    advice = f"Say where the data of {run.run_id} is now, with {' '.join(files.values())}."
    try:
        shards = Shards(kept) if kept else prepare(settings)
    except UserError as error:
        raise error if files.keys() <= texts.keys() else UserError(f"{error} {advice}") from None
    if shards.fingerprint != run.spec["fingerprint"]:
        raise UserError(
            f"{settings.data.shards or settings.data.source or 'This'} is not the data that "
            f"{run.run_id} trained on: its fingerprint is {shards.fingerprint}, not "
            f"{run.spec['fingerprint']}. {advice}"
        )
    return shards


def _kept_shards(run: Run) -> Path | None:
    from terratrain.data.prepare import is_complete

    def folder_of(one: Run) -> Path:
        return home() / "shards" / Path(one.spec["shards"]).name

    if is_complete(folder_of(run)):
        return folder_of(run)
    alike = (one for one in Run.all() if one.spec.get("fingerprint") == run.spec["fingerprint"])
    return next(filter(is_complete, (folder_of(one) for one in alike if not one.is_sweep)), None)


def _keys_of_files(run: Run) -> dict[str, str]:
    """The `data` settings that name local files, each as a user would set it."""
    keys = {"data.source": "data.source=FILE"}
    for key, value in flatten({"data": run.config["data"]}).items():
        if isinstance(value, list) and any(str(one).startswith("/") for one in value):
            keys[key] = f"{key}=[FILE,...]"
        elif str(value).startswith("/") and key != "data.shards":
            keys[key] = f"{key}=FILE"
    return keys


def trained(run: Run, shards: Shards) -> tuple[Task, Shards]:
    """The run's model, and the records that it is scored on."""
    from terratrain.models.folder import Model
    from terratrain.training.derive import derived

    task = Model(run.model_folder).task
    return task, derived(task, task.stages()[-1].derive, shards)
