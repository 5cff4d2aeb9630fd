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

from terratrain.config.settings import ClusterSettings
from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.hosts import address_toward, is_listening, is_loopback
from terratrain.launch.signals import signals_held

OBJECT_STORE_BYTES = 200 * 2**20  # trials pass files, not objects
NO_TPU = {"TPU": 0.0}  # detecting TPUs asks the cloud's metadata addresses
_BOOTSTRAP = "ray_bootstrap_config.yaml"
_FOR_WORKERS = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "TUNE_FUNCTION_THREAD_TIMEOUT_S": "60",  # a busy actor misses the usual 2, and Tune then hangs
}


def is_embedded() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def check_ray_address(cluster: ClusterSettings) -> None:
    if cluster.kind == "ray" and is_embedded():
        raise UserError("cluster=ray needs the head's address. Set RAY_ADDRESS=HOST:PORT.")


def has_token() -> bool:
    named = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    return bool(named) or (Path.home() / ".ray" / "auth_token").exists()


def set_ray_defaults() -> None:
    """Must run before Ray is imported, which reads some of these only then."""
    os.environ.update(
        _FOR_WORKERS,
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_GLOBAL_CHECKPOINT_S="1e9",  # the journals are the state
    )
    # At Ray's usual low priority, any other job on the machine starves the trials.
    os.environ.setdefault("RAY_worker_niceness", "0")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    if is_embedded():
        # Otherwise Ray finds its address by connecting toward a public one, and listens there.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ["RAY_AUTH_MODE"] = "token"
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or it keeps one in HOME
    elif has_token():
        os.environ.setdefault("RAY_AUTH_MODE", "token")


@contextmanager
def private_folder() -> Iterator[Path]:
    """For Ray's sockets and logs, and as its HOME, with links to all that the real one holds."""
    # Short, since the paths of sockets are limited to 107 bytes.
    with TemporaryDirectory(prefix="tt", dir="/tmp", ignore_cleanup_errors=True) as name:
        (stand_in := Path(name, "home")).mkdir()
        # Unless its HOME holds this file, Ray's head asks the cloud's metadata addresses.
        (stand_in / _BOOTSTRAP).write_text("{}")
        for entry in Path.home().glob("*"):
            if entry.name != _BOOTSTRAP:
                (stand_in / entry.name).symlink_to(entry)
        yield Path(name)


@contextmanager
def ray_running(cpus: int, gpus: int) -> Iterator[None]:
    """`cpus` and `gpus` are for a private Ray."""
    set_ray_defaults()
    import ray

    if ray.is_initialized():
        raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
    common: dict[str, Any] = {
        "runtime_env": {"env_vars": _FOR_WORKERS | {"TERRATRAIN_HOME": str(home())}},
        "log_to_driver": False,
        "logging_level": logging.ERROR,
    }
    with ExitStack() as stack:
        if is_embedded():
            private = stack.enter_context(private_folder())
            stack.callback(_shut_down, private)
            with patch.dict(os.environ, HOME=str(private / "home")), signals_held():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    resources=NO_TPU,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    _temp_dir=str(private),
                    **common,
                )
        else:
            _attach(os.environ["RAY_ADDRESS"], common)
            stack.callback(ray.shutdown)
        logging.getLogger("ray").setLevel(logging.CRITICAL)
        yield


def _attach(address: str, options: dict[str, Any]) -> None:
    import ray

    host, _, port = address.rpartition(":")
    if "://" in host or not (port.isdigit() or address == "auto"):
        raise UserError("RAY_ADDRESS must be the head's HOST:PORT. Run this on one of its nodes.")
    if host:
        own = address_toward(host)
        if not is_listening(host, int(port)):
            raise UserError(f"No Ray answers at {address}. Check RAY_ADDRESS, or unset it.")
        if not is_loopback(own):
            options = options | {"_node_ip_address": own}
    if "RAY_AUTH_MODE" not in os.environ and not (host and is_loopback(own)):
        raise UserError(
            "Without a token, anyone who reaches a Ray cluster can run code on it. Set "
            "RAY_AUTH_TOKEN on every node and here. To do without, set RAY_AUTH_MODE=disabled."
        )
    try:
        with signals_held():
            ray.init(**options)
    except Exception as error:  # Ray has no common type for these
        raise UserError(
            f"Cannot join the Ray at {address}. Run this on one of its nodes, with the same "
            f"RAY_AUTH_TOKEN and the same release of Ray. It said: {str(error).strip()[:300]}"
        ) from None


def node_scratch(chosen: str | None) -> Path:
    """In a worker: a folder on its node's own disk."""
    import ray

    return Path(chosen or ray.get_runtime_context().get_temp_dir(), "terratrain")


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
    """Ray does not wait for its processes."""
    import ray

    ours = processes_of(private)
    ray.shutdown()
    end(ours)


def processes_of(private: Path) -> set[psutil.Process]:
    """Those of our children that were started from this folder, and their own."""
    ours: set[psutil.Process] = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(private) in " ".join(child.cmdline()):
                ours |= {child, *child.children(recursive=True)}
    return ours


def end(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=1)
