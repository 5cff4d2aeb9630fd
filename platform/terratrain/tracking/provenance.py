"""Which code made a run."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from terratrain.plugins import installed

_PACKAGES = "terratrain torch deepspeed ray mlflow webdataset xarray hydra-core numpy safetensors"


def versions(task: str) -> dict[str, str]:
    plugin = installed("task")[task].dist
    found = {"python": platform.python_version()}
    for package in (*_PACKAGES.split(), *([plugin.name] if plugin else [])):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


@cache
def provenance(task: str) -> dict[str, Any]:
    """The commit is that of the working directory's repository, if it is in one."""
    changes = _git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return {
        "git_commit": _git("rev-parse", "HEAD"),
        "git_dirty": bool(changes),
        "versions": versions(task),
    }
