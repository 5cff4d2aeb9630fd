"""This machine as the other machines of a cluster know it."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from ipaddress import ip_address

from terratrain.errors import UserError, unknown


def host_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def _interfaces() -> dict[str, str]:
    """The IPv4 address of each interface that is up."""
    import psutil

    states = psutil.net_if_stats()
    return {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if entry.family == socket.AF_INET and name in states and states[name].isup
    }


def own_address(interface: str | None = None) -> str:
    """That of an interface, or else the one that the host's name stands for."""
    addresses = _interfaces()
    if interface:
        if interface not in addresses:
            raise unknown("network interface", interface, addresses)
        return addresses[interface]
    outward = [address for address in addresses.values() if not is_loopback(address)]
    if len(outward) > 1:
        with suppress(OSError):
            if (named := socket.gethostbyname(socket.gethostname())) in outward:
                return named
    return next(iter(outward), "127.0.0.1")


def address_toward(host: str) -> str:
    """Our own address on the way to another host. Nothing is sent."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host, 9))
            return probe.getsockname()[0]
    except OSError as error:
        raise UserError(f"There is no way from here to {host}: {error.strerror}.") from None


def is_loopback(address: str) -> bool:
    return ip_address(address).is_loopback


def is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=5):
        return True
    return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def talk_over(address: str) -> None:
    """Gloo would go by the host's name, which often stands for loopback."""
    for name, own in _interfaces().items():
        if own == address:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)


def slurm_job(job: str) -> list[str]:
    """Arguments that name a job, which sbatch gives as NUMBER or NUMBER;CLUSTER."""
    number, _, cluster = job.partition(";")
    return [f"--clusters={cluster}", number] if cluster else [number]


def slurm_state(job: str) -> str | None:
    """Such as "PENDING (Resources)". None once the job has left the queue."""
    if not shutil.which("squeue"):
        return None
    *cluster, number = slurm_job(job)
    command = ["squeue", "--noheader", "--format=%T (%R)", *cluster, f"--jobs={number}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode and "Invalid job id" not in done.stderr:
        return "UNKNOWN (Slurm does not answer)"
    return next((line for line in done.stdout.splitlines() if line.endswith(")")), None)
