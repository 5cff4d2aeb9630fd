"""The team server's parts as plain processes, with the compose file's commands and settings.

Each listens on the address given, in the current network namespace, and yields the environment
variables that its clients need.
"""

import base64
import os
import random
import re
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import requests
import xarray as xr
import yaml

from helpers import ROOT, wait_until
from terratrain.hosts import is_listening

FOLDER = ROOT / "infra" / "team-server"
SECRETS = {
    name: secrets.token_hex(16)
    for name in (
        "POSTGRES_PASSWORD",
        "S3_ACCESS_KEY",
        "S3_SECRET_KEY",
        "ADMIN_PASSWORD",
        "SESSION_KEY",
    )
}
STORAGE = "s3://terratrain"  # a bucket for `cluster.storage`


def service(name, **variables):
    """A service of the compose file, with its ${VARIABLE:-default}s filled in."""
    text = re.sub(
        r"\$\{(\w+):(?:-([^}]*)|\?[^}]*)\}",
        lambda found: (SECRETS | variables).get(found[1]) or found[2],
        (FOLDER / "compose.yaml").read_text(),
    )
    return yaml.safe_load(text)["services"][name]


def free_ports(count):
    """Below the range from which the kernel takes the ports of outgoing connections."""
    ports = (port for port in random.SystemRandom().sample(range(10000, 30000), 100))
    return [
        next(port for port in ports if not is_listening("127.0.0.1", port)) for _ in range(count)
    ]


@contextmanager
def running(command, is_ready, environment, stop=signal.SIGKILL, **options):
    """A server in a process group of its own. Its output is shown if anything fails."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command,
            env=os.environ | path | environment,
            stdout=log,
            stderr=log,
            process_group=0,
            **options,
        )
        try:
            wait_until(lambda: server.poll() is not None or is_ready(), 300)
            assert server.poll() is None, f"{command[0]} stopped"
            yield server
        except Exception:
            log.seek(0)
            print(log.read()[-5000:], file=sys.stderr)
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, stop)
            server.wait()


@contextmanager
def postgres(address):
    settings, (port,) = service("postgres")["environment"], free_ports(1)
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    client = {
        "PGHOST": address,
        "PGPORT": str(port),
        "PGUSER": settings["POSTGRES_USER"],
        "PGPASSWORD": settings["POSTGRES_PASSWORD"],
    }

    def create_database():
        command = [programs / "createdb", settings["POSTGRES_DB"]]
        return not subprocess.call(command, env=client, stderr=subprocess.DEVNULL)

    with TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        owner, data = {"user": "postgres", "cwd": folder}, Path(folder, "data")
        Path(folder, "password").write_text(client["PGPASSWORD"])
        login = [f"--username={client['PGUSER']}", "--pwfile=password", "--auth=scram-sha-256"]
        create = [programs / "initdb", data, "--no-sync", "--encoding=UTF8", *login]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **owner)
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        command = [programs / "postgres", "-D", data, "-h", address, "-k", folder]
        with running(command, create_database, client, signal.SIGQUIT, **owner):
            yield client


@contextmanager
def s3(address):
    """SeaweedFS, with the buckets `mlflow` and `terratrain`."""
    settings, buckets = service("s3"), service("buckets")
    # Its local sockets are named by port, and /tmp is shared with other network namespaces.
    parts = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    client = buckets["environment"] | {"AWS_ENDPOINT_URL": f"http://{address}:{ports['s3.port']}"}
    with TemporaryDirectory() as folder, ExitStack() as tidy:
        tidy.callback(_remove_sockets, ports.values())
        local = {"dir": folder, "s3.ip.bind": address, **ports}
        command = ["weed", *settings["command"], *(f"-{k}={v}" for k, v in local.items())]
        with running(
            command, lambda: is_listening(address, ports["s3.port"]), settings["environment"]
        ):
            create = [sys.executable, *buckets["command"][1:]]
            subprocess.run(create, env=os.environ | client, check=True)
            yield client


def _remove_sockets(ports):
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink()


@contextmanager
def mlflow(address, stores):
    """`stores` are the variables from `postgres` and `s3`. Clients log in as the admin."""
    settings, (port,) = service("mlflow", SERVER_NAME=address), free_ports(1)
    environment = settings["environment"] | stores
    environment["MLFLOW_AUTH_CONFIG_PATH"] = str(FOLDER / "auth.ini")
    origins = environment["MLFLOW_SERVER_CORS_ALLOWED_ORIGINS"]
    environment["MLFLOW_SERVER_CORS_ALLOWED_ORIGINS"] = origins.replace(":5000", f":{port}")
    command = [*settings["command"], f"--host={address}", f"--port={port}", "--workers=1"]
    with (
        TemporaryDirectory() as folder,
        running(command, lambda: is_listening(address, port), environment, cwd=folder),
    ):
        yield {
            "MLFLOW_TRACKING_URI": f"http://{address}:{port}",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": environment["MLFLOW_AUTH_ADMIN_PASSWORD"],
        }


@contextmanager
def team_server(address):
    """All three. Yields the variables for MLflow and for S3."""
    with (
        postgres("127.0.0.1") as database,
        s3(address) as storage,
        mlflow(address, database | storage) as tracking,
    ):
        yield storage | tracking


@contextmanager
def served(model_uri, tracking):
    """Stock `mlflow models serve`. Yields the address to post to."""
    (port,) = free_ports(1)
    options = ["-m", model_uri, "--env-manager=local", f"--port={port}"]
    with running(
        ["mlflow", "models", "serve", *options], lambda: is_listening("127.0.0.1", port), tracking
    ):
        yield f"http://127.0.0.1:{port}/invocations"


def ask(url, dataset, **params):
    """A served model's prediction."""
    file = base64.b64encode(dataset.to_netcdf(engine="netcdf4")).decode()
    reply = requests.post(url, json={"dataframe_records": [{"netcdf": file}], "params": params})
    assert reply.ok, reply.text
    (row,) = reply.json()["predictions"]
    return xr.load_dataset(base64.b64decode(row["netcdf"]), decode_coords="all")
