"""`terratrain ui`: serve the store, and keep it up to date with the journals of this home."""

import getpass
import signal
import time
from contextlib import ExitStack, suppress

import click

from terratrain.console import say
from terratrain.environment import confine_caches, folder_in_home
from terratrain.errors import RunError, UserError, explain
from terratrain.files import without_credentials
from terratrain.hosts import free_port, host_name
from terratrain.tracking.follow import Follower
from terratrain.tracking.owner import LOOPBACK, Owner
from terratrain.tracking.server import check_alive, serving
from terratrain.tracking.store import is_embedded, require_mlflow, store_lock, tracking_uri

_USUAL_PORT = 5000
_TRAINING_VIEW = "#/experiments?workflowType=machine_learning"  # its default is for chat models


def serve(port: int | None) -> None:
    confine_caches()
    if tracking_uri().startswith("http"):
        click.echo(f"Your runs are on your MLflow server: {without_credentials(tracking_uri())}")
        return
    require_mlflow()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with store_lock():  # other commands wait here, and then go through the server
            if is_embedded() and (owner := Owner.find()):
                _show(owner, f"already served by `terratrain ui` on {owner.host}")
                return
            owner = Owner(host_name(), _port_for(port))
            server = stack.enter_context(serving(owner))
            if is_embedded():
                stack.enter_context(owner.announced())
        follower = Follower(folder_in_home("runs"))
        _keep_up(follower)
        _show(owner, "Ctrl-C stops it")
        while True:
            time.sleep(follower.pause)
            check_alive(server)
            _keep_up(follower)


def _keep_up(follower: Follower) -> None:
    try:
        follower.send()
        follower.mark_dead()
    except (UserError, RunError, OSError) as error:
        say(explain(error))


def _port_for(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with suppress(OSError):
            return free_port(LOOPBACK, port)
    raise UserError(f"Port {wanted} is in use. Choose another, or leave out --port.")


def _show(owner: Owner, remark: str) -> None:
    tunnel = f"ssh -N -L {owner.port}:{LOOPBACK}:{owner.port} {getpass.getuser()}@{owner.host}"
    click.echo(f"MLflow is at {owner.url}/{_TRAINING_VIEW}  ({remark})")
    click.echo(f"To open that on another machine, first run there: {tunnel}")
