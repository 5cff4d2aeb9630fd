"""A record as a WebDataset sample: a tar member KEY.NAME.npy for each array.

The libraries' writers and readers copy each buffer several times and parse each header anew, which
costs more than the disk does.
"""

import io
import tarfile
import zlib
from functools import lru_cache
from typing import IO

import numpy as np
from numpy.lib import format as npy

from terratrain.data.records import Arrays

_BLOCK = tarfile.BLOCKSIZE
_NAME, _SIZE, _SUM = slice(0, 100), slice(124, 135), slice(148, 156)  # in a member's header
_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
END = bytes(2 * _BLOCK)


def write_record(file: IO[bytes], key: str, arrays: Arrays) -> int:
    """Gives the checksum of the arrays and their names."""
    checksum = 0
    for name, array in arrays.items():
        array = np.asarray(array, order="C")
        head, body = _npy_header(array.shape, array.dtype), array.reshape(-1).view(np.uint8).data
        size = len(head) + len(body)
        file.write(_tar_header(f"{key}.{name}.npy".encode(), size) + head)
        file.write(body)
        file.write(bytes(-size % _BLOCK))
        checksum = zlib.crc32(body, zlib.crc32(f"{name}.npy".encode() + head, checksum))
    return checksum


def read_record(content: bytes, checksum: int) -> Arrays | None:
    """None unless it has that checksum, and each header its own."""
    members, found, view, at = {}, 0, memoryview(content), 0
    while at < len(content):
        header, start = content[at : at + _BLOCK], at + _BLOCK
        if header[_SUM] != _sum_of(header):
            return None
        name, size = header[_NAME].rstrip(b"\0").partition(b".")[2], int(header[_SIZE], 8)
        members[name] = view[start : start + size]
        found = zlib.crc32(members[name], zlib.crc32(name, found))
        at = start + size + -size % _BLOCK
    if found != checksum:
        return None
    return {name.decode().removesuffix(".npy"): _array(member) for name, member in members.items()}


def _tar_header(name: bytes, size: int) -> bytes:
    if len(name) > _NAME.stop or size >= 8**11:
        raise ValueError(f"{name!r} must be under 8 GB, with a name of up to 100 bytes.")
    header = bytearray(_BLANK)
    header[: len(name)], header[_SIZE] = name, b"%011o" % size
    header[_SUM] = _sum_of(header)
    return bytes(header)


def _sum_of(header: bytes | bytearray) -> bytes:
    total = zlib.adler32(header, 0) & 0xFFFF  # the sum of the bytes, which stays under its modulus
    return b"%06o\0 " % (total - sum(header[_SUM]) + 8 * ord(" "))


def _array(member: memoryview) -> np.ndarray:
    start = 10 + int.from_bytes(member[8:10], "little")
    shape, dtype = _parsed(bytes(member[:start]))
    return np.frombuffer(member[start:], dtype).reshape(shape).copy()  # never a pickle


@lru_cache(maxsize=1024)
def _npy_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    if dtype.hasobject:
        raise ValueError("A record's arrays cannot hold Python objects. Use numbers or strings.")
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


@lru_cache(maxsize=1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    shape, _, dtype = npy.read_array_header_1_0(io.BytesIO(header[npy.MAGIC_LEN :]))
    return shape, dtype
