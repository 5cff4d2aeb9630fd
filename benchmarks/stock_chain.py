"""A grid as the libraries' docs build it: Tune > TorchTrainer > DeepSpeed > MLflow, with a separate
AdamW cosine run for each point, one at a time.

    python benchmarks/stock_chain.py FOLDER POINTS

POINTS is a JSON list of [overrides, rate]. It prints each point's loss and training time.
It is spared DeepSpeed's C++ build, the making of MLflow's store, checkpoints and scores.
"""

import json
import sys
import uuid
from dataclasses import asdict

from harness import timed
from terratrain.launch.ray import ray_running, set_ray_defaults


def train_one(config):
    import mlflow
    import ray.train

    from plain_gpt import Job, adamw_and_cosine, mean_loss, validation_loss
    from terratrain.training.backend import import_deepspeed

    task, batches, validation = Job(**config["job"]).load()
    task.forward = lambda batch: mean_loss(task, batch)
    optimizer, schedule = adamw_and_cosine(task, config["lr"], len(batches))
    settings = {"train_batch_size": len(batches[0]["weight"]), "gradient_clipping": 1.0}
    engine, *_ = import_deepspeed().initialize(
        model=task, optimizer=optimizer, lr_scheduler=schedule, config=settings
    )
    mlflow.set_tracking_uri(config["store"])
    with mlflow.start_run():
        mlflow.log_params({"overrides": config["job"]["overrides"], "lr": config["lr"]})
        with timed() as cost:
            for step, batch in enumerate(batches):
                loss = engine(batch)
                engine.backward(loss)
                engine.step()
                if step % 100 == 0:
                    mlflow.log_metric("loss", loss.item(), step)
        val_loss = validation_loss(task, validation)
        mlflow.log_metric("val_loss", val_loss, len(batches))
    ray.train.report({"val_loss": val_loss, "index": config["index"], **asdict(cost)})


def trial(config):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    point = config["point"]
    run = RunConfig(uuid.uuid4().hex, point["storage"], callbacks=[TuneReportCallback()])
    TorchTrainer(
        train_one, train_loop_config=point, scaling_config=ScalingConfig(), run_config=run
    ).fit()


def main(folder, points):
    set_ray_defaults()
    from ray import tune

    from plain_gpt import Job

    places = {"storage": f"{folder}/ray", "store": store_in(folder)}
    grid = [
        {"job": asdict(Job.of(overrides)), "lr": lr, "index": index, **places}
        for index, (overrides, lr) in enumerate(points)
    ]
    with ray_running(2, 0):  # one for the trial, which only waits, and one for its worker
        results = tune.Tuner(
            trial,
            param_space={"point": tune.grid_search(grid)},
            tune_config=tune.TuneConfig(max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=places["storage"], verbose=0),
        ).fit()
    if results.errors:
        raise results.errors[0]
    found = sorted((result.metrics for result in results), key=lambda metrics: metrics["index"])
    print(json.dumps([{key: one[key] for key in ("val_loss", "wall", "cpu")} for one in found]))


def store_in(folder):
    return f"sqlite:///{folder}/chain.db"


def run_chain(folder, points):
    from mlflow import MlflowClient

    from harness import python

    MlflowClient(store_in(folder)).search_experiments()
    return python(__file__, folder, json.dumps(points))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
