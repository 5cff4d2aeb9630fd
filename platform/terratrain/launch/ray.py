"""A Ray for the length of a sweep: the user's cluster, or a private one on loopback."""

import logging
import os
import secrets
import site
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import psutil

from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.launch.signals import signals_held

_OBJECT_STORE_BYTES = 200 * 2**20  # trials pass files, not objects


def is_embedded() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def set_ray_defaults() -> None:
    """Must run before Ray is imported, which reads some of these only then."""
    os.environ.update(
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_FUNCTION_THREAD_TIMEOUT_S="60",  # a busy actor misses the usual 2, and Tune then hangs
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
    )
    if is_embedded():
        # Otherwise Ray finds its address by connecting toward a public one, and listens there.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ["RAY_AUTH_MODE"] = "token"
        # At Ray's usual low priority, any other job on the machine starves the trials.
        os.environ.setdefault("RAY_worker_niceness", "0")
        # Ray would otherwise keep a token under HOME, and look for user packages there.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())


@contextmanager
def ray_running(cpus: int, gpus: int) -> Iterator[None]:
    set_ray_defaults()
    import ray

    with ExitStack() as stack:
        quiet: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
        if ray.is_initialized():
            raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
        if is_embedded():
            # Short, since Ray puts sockets in it, and their paths are limited to 107 bytes.
            private = Path(stack.enter_context(TemporaryDirectory(prefix="tt", dir="/tmp")))
            # Unless its HOME holds this file, Ray's head asks the cloud's metadata addresses.
            (private / "ray_bootstrap_config.yaml").write_text("{}")
            workers = {"env_vars": {"HOME": str(Path.home()), "TERRATRAIN_HOME": str(home())}}
            stack.callback(_shut_down, private)
            with patch.dict(os.environ, HOME=str(private)), signals_held():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    resources={"TPU": 0},  # detecting TPUs asks the metadata addresses too
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    runtime_env=workers,
                    _temp_dir=str(private),
                    **quiet,
                )
        else:
            with signals_held():
                ray.init(runtime_env={"env_vars": {"TERRATRAIN_HOME": str(home())}}, **quiet)
            stack.callback(ray.shutdown)
        yield


def in_parallel(function: Callable[[Any], Any], arguments: Sequence[Any], cpus: int) -> Iterator:
    """Each call's result, in order. Calls run only a little ahead of whoever takes the results."""
    with ray_running(cpus, 0):
        import ray

        remote = ray.remote(function)
        ahead = 2 * int(ray.cluster_resources()["CPU"])
        calls = deque(remote.remote(argument) for argument in arguments[:ahead])
        for index in range(len(arguments)):
            yield ray.get(calls.popleft())
            calls.extend(remote.remote(one) for one in arguments[index + ahead :][:1])


def _shut_down(private: Path) -> None:
    """Ray does not wait for its processes. They are those of ours that started from its folder."""
    import ray

    ours: set[psutil.Process] = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(private) in " ".join(child.cmdline()):
                ours |= {child, *child.children(recursive=True)}
    ray.shutdown()
    for process in ours:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(ours, timeout=1)
