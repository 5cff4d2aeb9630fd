"""Hosts on one machine: each has its own network, name, processes and /tmp."""

import subprocess
from contextlib import ExitStack, contextmanager
from itertools import count

import psutil

from helpers import COMMAND, wait_until

BRIDGE, OWN_ADDRESS = "cluster", "10.77.0.1"
_numbers = count(2)


class Host:
    def __init__(self):
        number = next(_numbers)
        self.name, self.link = f"host{number}", f"port{number}"
        set_up = f"hostname {self.name} && mount -t tmpfs disk /tmp && echo && exec sleep infinity"
        spaces = ["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        self.keeper = subprocess.Popen(
            ["unshare", *spaces, "sh", "-c", set_up],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert self.keeper.stdout.readline() == b"\n"
        (self.first,) = psutil.Process(self.keeper.pid).children()
        _ip(f"link add {self.link} type veth peer name eth0 netns {self.first.pid}")
        _ip(f"link set {self.link} master {BRIDGE} up")
        for command in (
            "link set lo up",
            f"addr add 10.77.0.{number}/24 dev eth0",
            "link set eth0 up",
        ):
            subprocess.run([*self.prefix, "ip", *command.split()], check=True)

    @property
    def prefix(self):
        return ["nsenter", f"--target={self.first.pid}", "--all", "--wd=/"]

    def kill(self):
        """As in a power cut: its peers hear nothing."""
        if self.keeper.poll() is None:
            _ip(f"link delete {self.link}")
            self.first.kill()
            self.keeper.communicate()


def _ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def ray_cluster(others, *options):
    """A head here, and a node on each of so many new hosts. Yields its address and the hosts."""
    with ExitStack() as stack:

        def start(prefix, *role):
            node = subprocess.Popen(
                [*prefix, *COMMAND, "node", *role, *options], stdout=subprocess.PIPE, text=True
            )
            stack.callback(node.communicate)
            stack.callback(node.terminate)
            return node

        said = start([]).stdout.readline()
        address = said.partition("RAY_ADDRESS=")[2].strip()
        assert address.startswith(OWN_ADDRESS), said
        hosts = [Host() for _ in range(others)]
        nodes = [start(host.prefix, f"--join={address}") for host in hosts]
        for host in hosts:
            stack.callback(host.kill)
        for node in nodes:
            assert "is up" in wait_until(node.stdout.readline)
        yield address, hosts
