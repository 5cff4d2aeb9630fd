"""An array that is filled a part at a time, and stays on the disk if it is large."""

import math
import os
import weakref
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from terratrain.environment import folder_in_home

MEMORY_BYTES = 128 * 2**20
_SHIFT = np.uint32(np.float32(np.nan).view(np.uint32))  # a new file's zeros then read as NaN


class Output:
    """Float32, and NaN until written."""

    dtype = np.dtype(np.float32)

    def __init__(self, *shape: int) -> None:
        self.shape, self.ndim, self._memory = shape, len(shape), None
        if 4 * math.prod(shape) <= MEMORY_BYTES:
            self._memory = np.zeros(shape, np.uint32)
        else:
            self._file = TemporaryFile(dir=folder_in_home("scratch"))  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            # Or a full disk would end the process with a signal, at some later write.
            os.posix_fallocate(self._file.fileno(), 0, 4 * math.prod(shape))

    def _bits(self) -> np.ndarray:
        """Mapped anew for each use, so that the pages do not pile up in the process."""
        if self._memory is not None:
            return self._memory
        return np.memmap(self._file, np.uint32, "r+", shape=self.shape)

    def __setitem__(self, key: Any, values: np.ndarray) -> None:
        self._bits()[key] = values.astype(np.float32, copy=False).view(np.uint32) ^ _SHIFT

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(self._bits()[key] ^ _SHIFT).view(np.float32)

    def array(self) -> Any:
        """A numpy array or, from the disk, a dask array."""
        if self._memory is not None:
            return self[...]
        import dask.array

        chunks = dask.array.core.normalize_chunks(
            "auto", self.shape, MEMORY_BYTES // 4, self.dtype, (1, *self.shape[1:])
        )
        return dask.array.from_array(
            self, chunks, name=False, meta=np.empty((0,) * self.ndim, "f4")
        )
