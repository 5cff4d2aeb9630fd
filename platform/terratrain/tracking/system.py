"""How busy a run's machine is, under the names that MLflow's System metrics page shows."""

import subprocess
import threading
from contextlib import AbstractContextManager, suppress

import psutil

from terratrain.background import in_background
from terratrain.tracking.run import Run

_EVERY_SECONDS = 30
_GPU_FIELDS = {
    "utilization.gpu": "utilization_percentage",
    "memory.used": "memory_usage_megabytes",
    "power.draw": "power_usage_watts",
}


def recording_system(run: Run) -> AbstractContextManager[None]:
    """Now and then, and at the block's end. Use it on the host that writes the journal."""

    def log(values: dict[str, float]) -> None:
        with suppress(OSError):  # a full disk is the training's to report
            run.log("system", values=values)

    def record(ended: threading.Event) -> None:
        psutil.cpu_percent()  # each call measures from this thread's last
        while not ended.wait(_EVERY_SECONDS):
            log(_of_host() | _of_gpus())
        log(_of_host())  # the GPUs are idle by now

    return in_background(record)


def _of_host() -> dict[str, float]:
    memory = psutil.virtual_memory()
    return {
        "cpu_utilization_percentage": psutil.cpu_percent(),
        "system_memory_usage_megabytes": (memory.total - memory.available) // 10**6,
        "system_memory_usage_percentage": memory.percent,
    }


def _of_gpus() -> dict[str, float]:
    """From the driver, since the workers may be other processes."""
    query = ["nvidia-smi", f"--query-gpu={','.join(_GPU_FIELDS)}", "--format=csv,noheader,nounits"]
    try:
        rows = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    values = {}
    for index, row in enumerate(rows.splitlines()):
        for name, field in zip(_GPU_FIELDS.values(), row.split(","), strict=False):
            with suppress(ValueError):  # [N/A]
                values[f"gpu_{index}_{name}"] = float(field)
    return values
