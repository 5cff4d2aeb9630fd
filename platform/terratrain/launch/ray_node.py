"""One node of a Ray cluster of several hosts: with a token, and no traffic to anywhere else."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from terratrain.errors import RunError, UserError
from terratrain.hosts import address_toward, free_port
from terratrain.launch.ray import (
    NO_TPU,
    OBJECT_STORE_BYTES,
    end,
    has_token,
    private_folder,
    processes_of,
)
from terratrain.launch.signals import signals_held

_STARTED = b"block forever"  # what `ray start --block` says once the node is up


@dataclass
class Node:
    head: str  # as RAY_ADDRESS takes it
    process: subprocess.Popen


@contextmanager
def ray_node(
    address: str | None,
    join: str | None,
    cpus: int | None,
    gpus: int | None,
    port: int | None = None,
) -> Iterator[Node]:
    """The head at `address`, or a node that joins the head at `join`."""
    if not has_token():
        raise UserError(
            "A Ray cluster needs a token, the same on every node. Make one with: "
            "export RAY_AUTH_TOKEN=$(openssl rand -hex 32)"
        )
    head = join or f"{address}:{port or free_port()}"
    host, _, head_port = head.rpartition(":")
    if not (host and head_port.isdigit()):
        raise UserError(f"Name the head as HOST:PORT, not {head!r}.")
    role = ["--head", f"--port={head_port}", "--include-dashboard=false"]
    with private_folder() as private:
        options = {
            "node-ip-address": address or address_toward(host),
            "num-cpus": cpus,
            "num-gpus": gpus,
            "resources": json.dumps(NO_TPU),
            "object-store-memory": OBJECT_STORE_BYTES,
            "temp-dir": private,
            # Any free ones, since jobs may share a host.
            "min-worker-port": 0,
            "max-worker-port": 0,
            "dashboard-agent-listen-port": 0,
            "include-log-monitor": "false",
        }
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
        command += [f"--address={head}"] if join else role
        environment = {
            "HOME": str(private / "home"),
            "RAY_AUTH_MODE": "token",
            "RAY_worker_niceness": "0",
            "PYTHONUNBUFFERED": "1",
        }
        log = private / "start.log"
        with log.open("wb") as output, signals_held():
            process = subprocess.Popen(
                [
                    *command,
                    *(f"--{name}={value}" for name, value in options.items() if value is not None),
                ],
                env={k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"} | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            while _STARTED not in log.read_bytes():
                if process.poll() is not None:
                    said = log.read_text(encoding="utf-8").strip().splitlines()[-1:]
                    raise RunError(f"Ray did not start. {' '.join(said)}")
                time.sleep(0.2)
            yield Node(head, process)
        finally:
            end(processes_of(private))
