"""What MLflow's pages say of a run: its name, and a description with its result."""

from urllib.parse import quote

from terratrain.config.overrides import flatten, text_of
from terratrain.files import read_json
from terratrain.models.folder import DESCRIPTION
from terratrain.tracking.markdown import number, paragraphs, text
from terratrain.tracking.run import FINISHED, RUNNING, Run

_NAME_LENGTH = 250  # MLflow's limit
_NOT_IN_NAMES = ("task", "experiment", "tags", "cluster", "data.source", "data.shards")
_MOST_FILES = 12


def run_name(run: Run) -> str:
    """Without a name of its own, a run goes by the settings that the user gave."""
    config = flatten(run.spec["config"])
    given = [
        f"{key.rpartition('.')[2]}={text_of(config[key])}"
        for key in run.spec.get("given", ())
        if key in config and not {key, key.partition(".")[0]} & {*_NOT_IN_NAMES}
    ]
    is_named = config["name"] or run.is_sweep or not given
    return (run.name if is_named else " ".join([config["task"], *given]))[:_NAME_LENGTH]


def description(run: Run, experiment_id: str, mlflow_id: str) -> str:
    run.refresh()
    page = f"#/experiments/{experiment_id}/runs/{mlflow_id}/artifacts"
    files = [
        path.relative_to(run.folder)
        for folder in ("reports", "plots", "tables")
        for path in sorted(run.folder.glob(f"{folder}/[!.]*"))
    ][:_MOST_FILES]
    links = [f"[{text(path.name)}]({page}/{quote(str(path))})" for path in files]
    return paragraphs(
        _result_of_sweep(run) if run.is_sweep else _result_of_run(run),
        run.failure and f"**It failed its check.** {text(run.failure)}",
        " · ".join(links),
        f"{text(run.spec['about'])} Its id in terratrain is `{run.run_id}`.".strip(),
    )


def _ending(run: Run, progress: str) -> str:
    return f"{run.status.capitalize()} {progress}. {text(run.message)}".strip()


def _result_of_sweep(sweep: Run) -> str:
    if sweep.status == FINISHED and sweep.result:
        return text(sweep.result["summary"])
    ending = _ending(sweep, f"with {sweep.spec['trial_count']:,} trials planned")
    return f"{ending} {text(sweep.result.get('summary', ''))}".strip()


def _result_of_run(run: Run) -> str:
    size = f"{run.spec['steps']:,} steps of {run.spec['parameters']:,} parameters"
    if run.status == RUNNING:
        return f"Training for {size}."
    merit = read_json(run.model_folder / DESCRIPTION)["merit"] if run.model_uri else None
    names = dict.fromkeys([*([merit["metric"]] if merit else []), "val_loss", "loss"])
    scores = [f"{text(n)} **{number(run.metrics[n])}**" for n in names if n in run.metrics]
    ending = _ending(run, f"after {size}" if run.status == FINISHED else f"at step {run.step:,}")
    synthetic = " The data is synthetic." * run.spec["synthetic"]
    return f"{', '.join(scores)}{'. ' * bool(scores)}{ending}{synthetic}"
