"""Reads NumPy's files without trusting them."""

import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from trtx._errors import TrtxError
from trtx._ir.types import Array
from trtx._limits import check_limit


def read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays of a .npz file by name, contiguous and in this machine's byte order. Nothing is unpickled."""
    with _reading(Path(path), ".npz", "np.savez(FILE, NAME=array)") as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        check_limit("file_bytes", sum(member.file_size for member in members), f"The content of {path}")
        arrays = {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as stream:
                arrays[name] = _read_array(stream, member.file_size, f"Array {name!r} in {path}")
        return arrays


def read_npy(path: str | os.PathLike[str]) -> Array:
    """Like `read_npz`, for the one array of a .npy file."""
    with _reading(Path(path), ".npy", "np.save(FILE, array)") as file:
        return _read_array(file, os.fstat(file.fileno()).st_size, f"The array in {path}")


@contextmanager
def _reading(path: Path, kind: str, writer: str) -> Iterator[IO[bytes]]:
    try:
        with path.expanduser().open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise TrtxError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
            file.seek(0)
            yield file
    except (TrtxError, MemoryError):
        raise
    except OSError as error:
        raise TrtxError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # the header's parser and each decompressor have errors of their own
        raise TrtxError(f"{path} is not a {kind} file, or is damaged ({error}). Write it with {writer}.") from error


def _read_array(stream: IO[bytes], available: int, what: str) -> Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.kind not in "biufc":
        held = "pickled objects, which trtx never loads" if dtype.hasobject else f"{dtype}, not numbers"
        raise TrtxError(f"{what} holds {held}. Save a plain array of numbers.")
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or size > available:
        raise TrtxError(f"{what} is truncated or damaged: its size, {size:,} bytes, exceeds the file.")
    check_limit("tensor_bytes", size, what)
    array = np.frombuffer(stream.read(size), dtype).reshape(shape, order="F" if fortran else "C")
    if stream.read(1):  # an archive's checksum is verified only at the end of its member
        raise TrtxError(f"{what} is damaged: more bytes follow than its shape and type account for.")
    return array.astype(dtype.newbyteorder("="), order="C")
