"""Which code made a run: versions, commits, and what was not committed."""

import difflib
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from terratrain.environment import JOB_VARIABLE
from terratrain.files import read_json
from terratrain.plugins import installed, task_class
from terratrain.redact import redacted

_PACKAGES = "terratrain torch deepspeed ray mlflow webdataset xarray hydra-core numpy safetensors"
_MOST_DIFF_CHARACTERS = 2**20
_PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")


@cache
def versions(task: str) -> dict[str, str]:
    plugin = installed("task")[task].dist
    found = {"python": platform.python_version()}
    for package in (*_PACKAGES.split(), *([plugin.name] if plugin else [])):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def provenance(task: str) -> dict[str, Any]:
    """As of now. `code` is of the repositories that hold the working directory and the task."""
    if job := os.environ.get(JOB_VARIABLE):  # whose code is that of the day it was submitted
        return read_json(Path(job, "job.json"))["provenance"] | {"versions": versions(task)}
    package = _package_of(task)
    folders = [Path.cwd(), *([] if "site-packages" in package.parts else [package.parent])]
    roots = (_git(folder, "rev-parse", "--show-toplevel").strip() for folder in folders)
    code = [_state(Path(root), package) for root in dict.fromkeys(roots) if root]
    return {
        "git_commit": code[0]["commit"] if code else None,
        "git_dirty": any(state["diff"] or state["left_out"] for state in code[:1]),
        "code": code,
        "versions": versions(task),
    }


def _package_of(task: str) -> Path:
    """The folder of its top package, or its one file."""
    top = sys.modules[task_class(task).__module__.partition(".")[0]]
    return Path(next(iter(getattr(top, "__path__", ())), top.__file__ or "")).resolve()


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout.decode(
            errors="replace"
        )
    except (OSError, subprocess.CalledProcessError):
        return ""


def _state(root: Path, package: Path) -> dict[str, Any]:
    """The diff holds whole files' changes, the smallest first, up to a limit."""
    changed = re.split(r"(?m)^(?=diff --git )", _git(root, "diff", *_PLAIN_DIFF, "HEAD"))
    kept, left_out, room = [], [], _MOST_DIFF_CHARACTERS
    for patch in sorted(filter(None, changed + _new_modules(root, package)), key=len):
        room -= len(patch)
        if room < 0 or re.search(r"(?m)^Binary files ", patch):
            left_out.append(patch.partition("\n")[0].rpartition(" b/")[2])
        else:
            kept.append(patch)
    return {
        "repository": root.name,
        "commit": _git(root, "rev-parse", "HEAD").strip() or None,
        "diff": "".join(map(redacted, sorted(kept))),
        "left_out": left_out,
    }


def _new_modules(root: Path, package: Path) -> list[str]:
    """Patches for the task's files that git does not track yet. Other new files may be private."""
    listing = ("ls-files", "-z", "--others", "--exclude-standard", "--exclude=site-packages")
    patches = []
    for name in re.findall(r"([^\0]+\.py)\0", _git(root, *listing, "--", str(package))):
        with suppress(OSError):
            text = (root / name).read_text(encoding="utf-8", errors="replace")
            lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
            header = f"diff --git a/{name} b/{name}\nnew file mode 100644\n"
            patches.append(
                header + "".join(difflib.unified_diff([], lines, os.devnull, f"b/{name}"))
            )
    return patches
