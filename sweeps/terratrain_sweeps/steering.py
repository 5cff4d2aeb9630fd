"""What the driver adds to Tune: pruning by request, and its own handling of signals."""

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


class KeepSignals(tune.Callback):
    """Tune takes SIGUSR1 for itself, and would end the trials unsaved."""

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGTERM))
