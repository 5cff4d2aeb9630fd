import socket
import subprocess

import pytest

from cluster.hosts import BRIDGE, OWN_ADDRESS


@pytest.fixture(scope="session", autouse=True)
def network():
    """A bridge, in a namespace from which nothing else can be reached."""
    if [name for _, name in socket.if_nameindex() if name not in ("lo", "sit0", "tunl0")]:
        pytest.skip("runs in a network namespace of its own: make test-cluster")
    for command in (
        f"link add {BRIDGE} type bridge",
        f"address add {OWN_ADDRESS}/24 dev {BRIDGE}",
        f"link set {BRIDGE} up",
        # A bridge with no port has no carrier.
        "link add spare type veth peer name spare-end",
        f"link set spare master {BRIDGE} up",
        "link set spare-end up",
    ):
        subprocess.run(["ip", *command.split()], check=True)
