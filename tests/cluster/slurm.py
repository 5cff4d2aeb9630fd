"""A Slurm of two nodes on this machine, with its own munge."""

import os
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.hosts import OWN_ADDRESS
from cluster.services import running

NODES = ("n1", "n2")
_SETTINGS = """
ClusterName=tests
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=1
MailProg=/bin/true
MpiDefault=none
NodeName=n1 NodeAddr={address} NodeHostname={host} Port=17001 CPUs=1
NodeName=n2 NodeAddr={address} NodeHostname={host} Port=17002 CPUs=1
PartitionName=batch Nodes=n1,n2 Default=YES State=UP
"""


def ask(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options).stdout.strip()


@contextmanager
def slurm():
    """Yields the variables that its clients need."""
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        folder.chmod(0o755)
        (folder / "key").write_bytes(secrets.token_bytes(128))
        (folder / "key").chmod(0o600)
        (folder / "slurm.conf").write_text(
            _SETTINGS.format(host=host, address=OWN_ADDRESS, folder=folder)
        )
        client = {"SLURM_CONF": str(folder / "slurm.conf")}
        files = {
            "key-file": "key",
            "socket": "munge.socket",
            "pid-file": "pid",
            "seed-file": "seed",
        }
        munged = ["munged", "--foreground", "--force"]
        munged += [f"--{option}={folder / file}" for option, file in files.items()]

        def answers(*command):
            return ask(*command, env=os.environ | client)

        stack.enter_context(running(munged, (folder / "munge.socket").exists, {}))
        stack.enter_context(
            running(["slurmctld", "-D", "-i"], lambda: "UP" in answers("scontrol", "ping"), client)
        )
        for node in NODES:
            is_idle = lambda n=node: answers("sinfo", "-h", "-n", n, "-o", "%t") == "idle"  # noqa: E731
            stack.enter_context(running(["slurmd", "-D", "-N", node], is_idle, client))
        try:
            yield client
        finally:
            answers("scancel", "--signal=KILL", "--full", "--partition=batch")
