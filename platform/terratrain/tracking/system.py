"""How busy a run's machine is, under the names that MLflow's System metrics page shows."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from terratrain.tracking.run import Run

_EVERY_SECONDS = 15


@contextmanager
def recording_system(run: Run) -> Iterator[None]:
    """Now and then, and at the block's end. Use it in the process that writes the journal."""
    ended, device = threading.Event(), _own_gpu()

    def record() -> None:
        psutil.cpu_percent()  # each call measures from this thread's last
        is_last = False
        while not is_last:
            is_last = ended.wait(_EVERY_SECONDS)
            with suppress(OSError):  # a full disk is the training's to report
                run.log("system", values=_of_host() | ({} if device is None else _of_gpu(device)))

    recorder = threading.Thread(target=record, daemon=True)
    recorder.start()
    try:
        yield
    finally:
        ended.set()
        recorder.join()


def _own_gpu() -> int | None:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else None


def _of_host() -> dict[str, float]:
    memory = psutil.virtual_memory()
    return {
        "cpu_utilization_percentage": psutil.cpu_percent(),
        "system_memory_usage_megabytes": (memory.total - memory.available) // 10**6,
        "system_memory_usage_percentage": memory.percent,
    }


def _of_gpu(device: int) -> dict[str, float]:
    import torch

    values: dict[str, float] = {
        "memory_usage_megabytes": torch.cuda.memory_reserved(device) // 10**6
    }
    with suppress(Exception):  # these need nvidia-ml-py, and a MIG slice has neither
        values["utilization_percentage"] = torch.cuda.utilization(device)
        values["power_usage_watts"] = torch.cuda.power_draw(device) / 1000
    return {f"gpu_{device}_{name}": value for name, value in values.items()}
