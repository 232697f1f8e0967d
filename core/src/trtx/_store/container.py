"""The container of built files and cache entries: JSON and raw blobs under one checksum. Nothing in it is pickled.

8 bytes   magic
u32       format version
u64       length of the JSON
u64       length of the blobs
JSON, then the blobs one after another, then the SHA-256 of all that precedes it. Numbers are little-endian.
"""

import hashlib
import json
import struct
from pathlib import Path
from typing import Any

from trtx._errors import TrtxError
from trtx._limits import check_limit
from trtx._store.atomic import write_atomically

MAGIC = b"\x89TRTX\r\n\x1a"
FORMAT = 1
_HEADER = struct.Struct("<8sIQQ")
_DIGEST = hashlib.sha256().digest_size


class Blobs:
    """Collects bytes to write. The JSON refers to each by `[offset, length]`."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.size = 0

    def add(self, data: bytes) -> list[int]:
        self.parts.append(data)
        self.size += len(data)
        return [self.size - len(data), len(data)]


class BlobReader:
    """Hands out no more bytes in all than the file holds, so a small file cannot unfold into a huge graph."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._left = data, len(data)

    def take(self, place: list[int]) -> memoryview:
        offset, length = place
        if not 0 <= offset <= offset + length <= len(self._data) or length > self._left:
            raise ValueError(f"a size exceeds the file: {length} bytes at offset {offset} of {len(self._data)}")
        self._left -= length
        return self._data[offset : offset + length]


def write_container(path: Path, content: Any, blobs: Blobs) -> None:
    text = json.dumps(content).encode()
    parts = [_HEADER.pack(MAGIC, FORMAT, len(text), blobs.size), text, *blobs.parts]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    write_atomically(path, [*parts, digest.digest()])


def read_container(path: Path) -> tuple[Any, BlobReader]:
    """The JSON and the blobs, once the checksum holds."""
    try:
        check_limit("file_bytes", path.stat().st_size, str(path))
        if not path.is_file():
            raise OSError("it is a folder, a pipe or a device")
        with path.open("rb") as file:
            start = file.read(_HEADER.size)
            if not start.startswith(MAGIC):
                lfs = start.startswith(b"version https://git-lfs")
                remedy = "It is a Git LFS pointer: run `git lfs pull`." if lfs else "Make one with `trtx build`."
                raise TrtxError(f"{path} is not a .trtx file, or its start is damaged. {remedy}")
            file.seek(0)
            data = memoryview(file.read())
    except OSError as error:
        raise TrtxError(f"Cannot read {path}: {error.strerror or error}.") from error
    again = "Copy or build it again."
    if len(data) < _HEADER.size:
        raise TrtxError(f"{path} is truncated. {again}")
    _, version, text_length, blobs_length = _HEADER.unpack_from(data)
    end = _HEADER.size + text_length + blobs_length
    if end + _DIGEST > len(data):
        raise TrtxError(f"{path} is truncated or damaged: its sizes exceed the file's {len(data):,} bytes. {again}")
    if hashlib.sha256(data[:end]).digest() != data[end:]:
        raise TrtxError(f"{path} is damaged: its checksum does not match. {again}")
    if version != FORMAT:
        raise TrtxError(f"{path} has format version {version}, and this trtx reads {FORMAT}. Upgrade trtx.")
    check_limit("graph_bytes", text_length, f"The graph in {path}")
    try:
        content = json.loads(bytes(data[_HEADER.size : _HEADER.size + text_length]))
    except (ValueError, RecursionError) as error:
        raise TrtxError(f"{path} is malformed: {error}. {again}") from error
    check_limit("nesting", _depth(content), f"The graph in {path}")
    return content, BlobReader(data[end - blobs_length : end])


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level := [one for one in level if isinstance(one, list | dict)]:
        depth += 1
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]
    return depth
