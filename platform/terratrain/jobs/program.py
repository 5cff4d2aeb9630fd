"""A scheduler's own command-line programs."""

import shutil
import subprocess
from typing import Any

from terratrain.errors import UserError
from terratrain.files import without_credentials


def require(program: str) -> None:
    if not shutil.which(program):
        raise UserError(
            f"{program} is not on this machine. Run this where it is. Anywhere, `terratrain "
            "submit` with --dry-run shows what would be sent."
        )


def call(command: list[str], **options: Any) -> str:
    require(command[0])
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        said = without_credentials(" ".join(done.stderr.split()))
        raise UserError(f"{command[0]} refused: {said}")
    return done.stdout
