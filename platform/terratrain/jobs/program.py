"""A scheduler's own command-line programs."""

import shutil
import subprocess
from typing import Any

from terratrain.errors import UserError
from terratrain.files import without_credentials


def call(command: list[str], **options: Any) -> str:
    if not shutil.which(command[0]):
        raise UserError(
            f"{command[0]} is not on this machine. Run this where it is, or use "
            "`terratrain submit` with --dry-run to see what would be sent."
        )
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        said = without_credentials(" ".join(done.stderr.split()))
        raise UserError(f"{command[0]} refused: {said}")
    return done.stdout
