"""What the driver adds to Tune: pruning by request, and its own way to stop."""

import signal
import threading
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from terratrain.launch.chain import PRUNED
from terratrain.tracking.run import Run


class Pruner(ASHAScheduler):
    """ASHA, except that a trial is asked to stop. Ending one by force can hang a reused actor."""

    def __init__(self, mode: str) -> None:
        super().__init__("percent", "score", mode, max_t=100, grace_period=10, reduction_factor=2)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if (
            "score" in result
            and super().on_trial_result(tune_controller, trial, result) == self.STOP
        ):
            Run(trial.config["work"].in_turn[-1].folder).request_stop(PRUNED)
        return self.CONTINUE


class Watch(tune.Callback, tune.Stopper):
    def __init__(self, sweep: Run) -> None:
        self.sweep = sweep
        self.running: set[str] = set()

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        """Tune takes SIGUSR1 for itself, and would end the trials unsaved."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGTERM))

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.running.add(trial.trial_id)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.running.discard(trial.trial_id)
        trial.last_result.pop("config", None)  # a copy of its work, kept to the sweep's end

    on_trial_error = on_trial_complete

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False  # a running trial stops itself, once it has saved

    def stop_all(self) -> bool:
        """Trials that wait for room would otherwise outlast a request to stop."""
        return not self.running and self.sweep.stop_request() is not None
