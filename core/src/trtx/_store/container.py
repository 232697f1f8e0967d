"""The container of built files and cache entries: JSON and raw blobs under one checksum. Nothing in it is pickled.

8 bytes   magic
u32       format version
u64       length of the JSON
u64       length of the blobs
JSON, then the blobs one after another, then the SHA-256 of all that precedes it. Numbers are little-endian.
"""

import hashlib
import json
import math
import operator
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.types import Array, DType, Shape
from trtx._limits import check_limit
from trtx._memory import megabytes, needing_memory
from trtx._store.atomic import write_atomically

MAGIC = b"\x89TRTX\r\n\x1a"
FORMAT = 1
_HEADER = struct.Struct("<8sIQQ")
_DIGEST = hashlib.sha256().digest_size
_CHUNK = 1 << 20
_AGAIN = "Copy or build it again."


class Blobs:
    """Collects bytes and arrays to write, without copying them. The JSON refers to each by `[offset, length]`."""

    def __init__(self) -> None:
        self._parts: list[bytes | Array] = []
        self.size = 0

    def add(self, data: bytes | Array) -> list[int]:
        length = data.nbytes if isinstance(data, np.ndarray) else len(data)
        self._parts.append(data)
        self.size += length
        return [self.size - length, length]

    def __iter__(self) -> Iterator[bytes | memoryview]:
        """The bytes, piece by piece. An array's are in C order and the machine's byte order."""
        for part in self._parts:
            if not isinstance(part, np.ndarray):
                yield part
            elif part.flags.c_contiguous and part.dtype.isnative:
                yield _bytes_of(part)
            else:
                for start in range(0, part.size, _CHUNK):
                    yield _bytes_of(part.flat[start : start + _CHUNK].astype(part.dtype.name))


class BlobReader:
    """Reads each blob straight into its final place, and hashes all that it passes.

    It only goes forwards, so blobs are taken in the order in which they were added, and a small file cannot unfold
    into a huge graph.
    """

    def __init__(self, file: BufferedReader, start: bytes, size: int) -> None:
        self._file, self._digest, self._size = file, hashlib.sha256(start), size
        self._position = 0

    def take(self, place: list[int]) -> bytes:
        return self._read(self._seek(place))

    def take_array(self, place: list[int], dtype: DType, shape: Shape) -> Array:
        if (length := self._seek(place)) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"a tensor of shape {shape} exceeds or falls short of its {length} bytes")
        array = np.empty(shape, dtype)
        self._passed(_bytes_of(array)[: self._file.readinto(_bytes_of(array))], length)
        return array

    def text(self, length: int) -> bytes:
        """The JSON, which lies before the blobs."""
        text = self._read(length)
        self._position, self._size = 0, self._size - length
        return text

    def holds(self) -> bool:
        """Go to the end, and tell whether the checksum is right."""
        self._skip(self._size - self._position)
        return self._file.read(_DIGEST + 1) == self._digest.digest()

    def _seek(self, place: list[int]) -> int:
        offset, length = map(operator.index, place)
        if not self._position <= offset <= offset + length <= self._size:
            raise ValueError(
                f"a blob exceeds the file or overlaps another: {length} bytes at offset {offset} of {self._size}"
            )
        self._skip(offset - self._position)
        return length

    def _skip(self, length: int) -> None:
        for start in range(0, length, _CHUNK):
            self._read(min(_CHUNK, length - start))

    def _read(self, length: int) -> bytes:
        self._passed(data := self._file.read(length), length)
        return data

    def _passed(self, data: bytes | memoryview, length: int) -> None:
        if len(data) != length:
            raise OSError("it was cut short while it was being read")
        self._digest.update(data)
        self._position += length


def _bytes_of(array: Array) -> memoryview:
    return np.asarray(array).reshape(-1).view(np.uint8).data


def write_container(path: Path, content: Any, blobs: Blobs) -> None:
    text = json.dumps(content).encode()

    def parts() -> Iterator[bytes | memoryview]:
        digest = hashlib.sha256()
        for part in chain([_HEADER.pack(MAGIC, FORMAT, len(text), blobs.size), text], blobs):
            digest.update(part)
            yield part
        yield digest.digest()

    write_atomically(path, parts())


@contextmanager
def open_container(path: Path) -> Iterator[tuple[Any, BlobReader]]:
    """The JSON and the blobs. The checksum is verified as the block ends, so use nothing of them before that."""
    try:
        check_limit("file_bytes", size := path.stat().st_size, str(path))
        if not path.is_file():
            raise OSError("it is a folder, a pipe or a device")
        with path.open("rb") as file, needing_memory(f"reading the {megabytes(size)} of {path}"):
            version, text_length, blobs = _start(path, file)
            try:
                if version != FORMAT:
                    raise TrtxError(f"{path} has format version {version}, and this trtx reads {FORMAT}. Upgrade trtx.")
                check_limit("graph_bytes", text_length, f"The graph in {path}")
                yield _parse(path, blobs.text(text_length)), blobs
            except Exception:
                _verify(path, blobs)  # damage explains any other failure
                raise
            _verify(path, blobs)
    except OSError as error:
        raise TrtxError(f"Cannot read {path}: {error.strerror or error}.") from error


def _start(path: Path, file: BufferedReader) -> tuple[int, int, BlobReader]:
    """The format's version, the length of the JSON, and a reader of what follows the header."""
    header, size = file.read(_HEADER.size), os.fstat(file.fileno()).st_size
    if not header.startswith(MAGIC):
        lfs = header.startswith(b"version https://git-lfs")
        remedy = "It is a Git LFS pointer: run `git lfs pull`." if lfs else "Make one with `trtx build`."
        raise TrtxError(f"{path} is not a .trtx file, or its start is damaged. {remedy}")
    if len(header) < _HEADER.size:
        raise TrtxError(f"{path} is truncated. {_AGAIN}")
    _, version, text_length, blobs_length = _HEADER.unpack(header)
    if _HEADER.size + text_length + blobs_length + _DIGEST > size:
        raise TrtxError(f"{path} is truncated or damaged: its sizes exceed the file's {size:,} bytes. {_AGAIN}")
    return version, text_length, BlobReader(file, header, text_length + blobs_length)


def _verify(path: Path, blobs: BlobReader) -> None:
    if not blobs.holds():
        raise TrtxError(f"{path} is damaged: its checksum does not match. {_AGAIN}")


def _parse(path: Path, text: bytes) -> Any:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TrtxError(f"{path} is malformed: {error}. {_AGAIN}") from error
    check_limit("nesting", _depth(content), f"The graph in {path}")
    return content


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level := [one for one in level if isinstance(one, list | dict)]:
        depth += 1
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]
    return depth
