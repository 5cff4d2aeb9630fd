"""Tensors on disk. Safetensors, since loading them runs no code."""

import errno
import os
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    try:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)
    except SafetensorError as error:
        # It reports the system's errors as text only.
        for code in (errno.ENOSPC, errno.EDQUOT):
            if f"os error {code})" in str(error):
                raise OSError(code, os.strerror(code), str(path)) from None
        raise
    path.chmod(path.parent.stat().st_mode & 0o666)  # it ignores the umask
