"""Stages that a sweep's trials have in common. The first trial to finish one leaves its weights
in the sweep's folder, and later ones take them. The result is that of training it again."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from terratrain.config.overrides import dump
from terratrain.data.shards import Shards
from terratrain.files import atomic, digest
from terratrain.task import Descend, Task
from terratrain.tracking.run import Run
from terratrain.training.backend import World
from terratrain.training.checkpoints import Checkpoint, weights_digest
from terratrain.training.setup import stages_of


class SharedStage:
    """Does nothing for a stage that cannot be shared. Make it before the stage trains."""

    def __init__(
        self, task: Task, index: int, first: int, shards: Shards, run: Run, world: World
    ) -> None:
        stages = stages_of(task)
        stage = stages[index]
        self.task, self.run, self.world = task, run, world
        self.name, self.last = stage.name, first + stage.steps
        self.path: Path | None = None
        if stage.shared_key is None or stage is stages[-1] or not run.spec.get("shares_stages"):
            return
        updates = [update for update in stage.updates if isinstance(update, Descend)]
        own = {id(t) for u in updates for t in u.network.state_dict(keep_vars=True).values()}
        weights = {k: v for k, v in task.state_dict(keep_vars=True).items() if id(v) in own}
        self.names = list(weights)
        key = [
            [stage.shared_key, stage.name, first, stage.steps, stage.batch_size, stage.keep_best],
            [(u.name, u.lr, u.optimizer, u.weight_decay) for u in updates],
            [task.settings.seed, task.settings.freeze, shards.fingerprint, weights_digest(weights)],
            dump(task.settings.trainer) | {"steps": None},
        ]
        self.path = run.sibling(run.spec["parent"]).folder / "stages" / f"{digest(key)}.safetensors"

    def take(self) -> Checkpoint | None:
        """The run as it is after this stage, if another trial has trained it."""
        if self.path is None:
            return None
        trained_by = self._trained_by(self.path)
        if not self.world.leaders([trained_by is not None])[0]:
            return None
        if self.world.is_leader and trained_by:
            scores = self.run.sibling(trained_by).refresh().metrics
            own = {k: [v] for k, v in scores.items() if k.startswith(f"{self.name}/val_")}
            self.run.log_metrics(self.last, own)
            self.run.log("note", text=f"The stage {self.name} is that of run {trained_by}.")
        return Checkpoint(self.last, self.task.state_dict() | load_file(self.path), {})

    @staticmethod
    def _trained_by(path: Path) -> str | None:
        try:
            with safe_open(path, "pt") as file:
                return file.metadata()["run_id"]
        except (OSError, SafetensorError):
            return None

    def offer(self, state: Checkpoint) -> None:
        if self.path and state.step == self.last and self.world.is_leader:
            self.path.parent.mkdir(exist_ok=True)
            weights = {name: state.weights[name].contiguous() for name in self.names}
            with atomic(self.path) as draft:
                draft.write_bytes(save(weights, {"run_id": self.run.run_id}))
