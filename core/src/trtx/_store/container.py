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
from concurrent.futures import ThreadPoolExecutor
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
_CHUNK, _FILLED_AT_ONCE, _READERS = 1 << 20, 8 << 20, 4
_CUT_SHORT = "it was cut short while it was being read"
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
    into a huge graph. Arrays stay empty until `holds` fills them on several threads, since fresh memory is slow.
    """

    def __init__(self, file: BufferedReader, start: bytes, size: int) -> None:
        self._file, self._size = file, size
        self._first, self._position = len(start), 0
        self._parts: list[tuple[int, bytes | memoryview | int]] = [(0, start)]
        """By their place in the file: what has been read, what is to be filled, and the lengths of gaps."""

    def take(self, place: list[int]) -> bytes:
        return self._take(self._seek(place))

    def take_array(self, place: list[int], dtype: DType, shape: Shape) -> Array:
        if (length := self._seek(place)) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"a tensor of shape {shape} exceeds or falls short of its {length} bytes")
        view = _bytes_of(array := np.empty(shape, dtype))
        for start in range(0, length, _FILLED_AT_ONCE):
            self._pass(view[start : start + _FILLED_AT_ONCE])
        return array

    def text(self, length: int) -> bytes:
        """The JSON, which lies before the blobs."""
        text = self._take(length)
        self._first, self._position, self._size = self._first + length, 0, self._size - length
        return text

    def holds(self) -> bool:
        """Fill the arrays, go to the end, and tell whether the checksum is right."""
        self._seek([self._size, 0])
        digest = hashlib.sha256()
        with ThreadPoolExecutor(_READERS, "trtx-read") as pool:
            large = ((at, part) for at, part in self._parts if isinstance(part, memoryview) and len(part) >= _CHUNK)
            filling = {at: pool.submit(self._fill, at, part) for at, part in large}
            for at, part in self._parts:
                if isinstance(part, memoryview):
                    digest.update(filling[at].result() if at in filling else self._fill(at, part))
                else:
                    digest.update(self._read(at, part) if isinstance(part, int) else part)
        self._file.seek(self._first + self._size)
        return self._file.read(_DIGEST + 1) == digest.digest()

    def _seek(self, place: list[int]) -> int:
        offset, length = map(operator.index, place)
        if not self._position <= offset <= offset + length <= self._size:
            raise ValueError(
                f"a blob exceeds the file or overlaps another: {length} bytes at offset {offset} of {self._size}"
            )
        for start in range(self._position, offset, _CHUNK):
            self._pass(min(_CHUNK, offset - start))
        return length

    def _pass(self, part: bytes | memoryview | int) -> None:
        self._parts.append((self._first + self._position, part))
        self._position += part if isinstance(part, int) else len(part)

    def _take(self, length: int) -> bytes:
        self._pass(data := self._read(self._first + self._position, length))
        return data

    def _read(self, at: int, length: int) -> bytes:
        self._file.seek(at)
        if len(data := self._file.read(length)) != length:
            raise OSError(_CUT_SHORT)
        return data

    def _fill(self, at: int, part: memoryview) -> memoryview:
        done = 0
        while done < len(part):
            if not (count := os.preadv(self._file.fileno(), [part[done:]], at + done)):
                raise OSError(_CUT_SHORT)
            done += count
        return part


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
    """The JSON and the blobs. Arrays are filled and all is verified as the block ends, so use nothing before that."""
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
