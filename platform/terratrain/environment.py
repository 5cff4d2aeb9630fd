"""Defaults that keep the libraries off the network, out of `~`, and fair to other jobs."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

JOB_VARIABLE = "TERRATRAIN_JOB"  # inside a queued job, its folder

NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

_CACHES = {
    "CUDA_CACHE_PATH": "cuda",
    "MPLCONFIGDIR": "matplotlib",
    "NUMBA_CACHE_DIR": "numba",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "TRITON_HOME": "triton",
}


def disable_telemetry() -> None:
    """Must run before Ray or MLflow is imported. Child processes inherit it."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def limit_spinning() -> None:
    """Must run before torch is imported. Its idle threads otherwise spin for milliseconds, which
    makes a small model many times slower when another job shares the cores."""
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def space_out_collections() -> None:
    """Before the large libraries load. Full collections would walk their objects again and again,
    for a sixth of the start. Young garbage is collected as often as before."""
    young, middle, full = gc.get_threshold()
    gc.set_threshold(young, middle, max(full, 100))


@contextmanager
def hidden(package: str) -> Iterator[None]:
    """Keep a library from loading an optional package. One that is loaded already stays."""
    if package in sys.modules:
        yield
        return
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]


def one_blas_thread() -> AbstractContextManager:
    """For numpy's small products, whose threads wait a hundred times longer than they work when
    another job shares the cores."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def home() -> Path:
    """The folder that holds all state. It may not exist yet."""
    return Path(os.environ.get("TERRATRAIN_HOME") or ".terratrain").expanduser().resolve()


def folder_in_home(name: str) -> Path:
    folder = home() / name
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (home() / ".gitignore").write_text("*\n")
    return folder


def confine_caches() -> None:
    """Point the caches that libraries keep under `~` at our own folder."""
    for name, folder in _CACHES.items():
        os.environ.setdefault(name, str(home() / "cache" / folder))


def core_count() -> int:
    """The cores that this process may use, which under Slurm or a container is not all of them."""
    from joblib import cpu_count

    return cpu_count()
