"""`terratrain demo`: the main job from end to end, on a task's synthetic data."""

from pathlib import Path
from typing import Any

import terratrain
from terratrain import api
from terratrain.cli.predict import predict_to_file
from terratrain.config.presets import preset
from terratrain.console import say
from terratrain.environment import folder_in_home
from terratrain.errors import RunError
from terratrain.plugins import implements, task_class
from terratrain.tracking.run import FINISHED


def run_demo(name: str | None) -> dict[str, Any]:
    name = name or str(preset("demo", "default")["task"])
    task, folder = task_class(name), folder_in_home("demo") / name
    overrides = [f"task={name}", "experiment=demo-synthetic", *task.demo_overrides]
    source = None
    if implements(name, "synthesize"):
        source = str(folder / task.synthetic_name)
        say("1/4 Making synthetic data")
        task.synthesize(Path(source), task.demo_data)
        overrides.append(f"data.source={source}")
    else:
        say("1/4 Skipped: this task makes no synthetic data")
    say("2/4 Training")
    job = api.sweep(task.demo_sweep, overrides) if task.demo_sweep else api.train(name, overrides)
    job_id = Path(job.folder).name
    if job.status != FINISHED:
        raise RunError(f"{job.message} To carry on: terratrain resume {job_id}")
    say("3/4 Registering the model")
    model_uri = terratrain.register(job_id, f"{name}-synthetic-demo")["model_uri"]
    say("4/4 Predicting")
    made = predict_to_file(
        model_uri, source, folder / "prediction.nc", plot=folder / "prediction.png"
    )
    pictures = [*map(str, Path(job.folder).glob("plots/*")), made["plot"]]
    command = f"sweep {task.demo_sweep}" if task.demo_sweep else f"train {name}"
    return {
        "sweep_id" if task.demo_sweep else "run_id": job_id,
        "summary": getattr(job, "summary", "" if source else "This task needs no data."),
        "data": source or "none",
        "model_uri": model_uri,
        "prediction": made["output"],
        "pictures": [picture for picture in pictures if picture],
        "on_your_data": f"{command} data.source=YOUR_FILE" if source else f"{command} KEY=VALUE",
    }
