"""The engine cache. Whatever goes wrong with it costs a build, never an answer."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs

from trtx._errors import TrtxError
from trtx._memory import OutOfHostMemory
from trtx._program.program import Program
from trtx._program.settings import parse_bytes
from trtx._store import codec
from trtx._store.container import BlobReader, Blobs, open_container, write_container

T = TypeVar("T")
Cached = bool | str | os.PathLike[str]
"""The usual cache, none, or one in this folder."""
_log = logging.getLogger("trtx.cache")
# The folder may be one that the user keeps other files in, so only these names are ever removed.
_ENTRY = re.compile(r"[0-9a-f]{64}\.(program|kernels)")
_DRAFT = re.compile(r"\.[0-9a-f]{50}\.[0-9a-f]{32}\.tmp")
_ABANDONED_SECONDS = 3600
_BUILD_WAIT_SECONDS = 1800
_TIMING_WAIT_SECONDS = 120


class Cache:
    """A folder of entries, of which the least recently used go once they exceed TRTX_CACHE_SIZE."""

    def __init__(self, folder: Path | None = None) -> None:
        default = os.environ.get("TRTX_CACHE_DIR") or platformdirs.user_cache_dir("trtx")
        self.folder = (folder or Path(default)).expanduser().absolute()
        self.limit = parse_bytes(os.environ.get("TRTX_CACHE_SIZE") or "4GiB", "TRTX_CACHE_SIZE")

    @classmethod
    def of(cls, cached: Cached) -> "Cache | None":
        return cls(None if cached is True else Path(cached)) if cached else None

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """The most recently used first."""
        return sorted(self._files(_ENTRY), key=lambda entry: -entry[1].st_mtime)

    def clear(self) -> None:
        for path, _ in [*self._files(_ENTRY), *self._files(_DRAFT)]:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise TrtxError(f"Cannot remove {path}: {error.strerror}.") from error

    def building(self, key: str) -> AbstractContextManager[None]:
        """Make other processes wait for this build rather than repeat it. Writes are safe without that."""
        return self._locked(key[:2], _BUILD_WAIT_SECONDS)  # keys share 256 locks, as a lock file cannot be removed

    def timing(self, device: str) -> AbstractContextManager[None]:
        """Make other builds wait before they time anything on a device of this description."""
        return self._locked(f"timing-{hashlib.sha256(device.encode()).hexdigest()[:8]}", _TIMING_WAIT_SECONDS)

    @contextmanager
    def _locked(self, name: str, seconds: float) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # also a timeout, and a file system without locks
                (self.folder / "locks").mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.folder / "locks" / name, timeout=seconds))
            yield

    def get_program(self, key: str) -> Program | None:
        return self._get(f"{key}.program", codec.decode_program)

    def put_program(self, key: str, program: Program) -> None:
        blobs = Blobs()
        self._put(f"{key}.program", codec.encode_program(program, blobs), blobs)

    def get_kernels(self, key: str) -> bytes | None:
        return self._get(f"{key}.kernels", lambda place, blobs: blobs.take(place))

    def put_kernels(self, key: str, data: bytes) -> None:
        blobs = Blobs()
        self._put(f"{key}.kernels", blobs.add(data), blobs)

    def _get(self, name: str, decode: Callable[[Any, BlobReader], T]) -> T | None:
        path = self.folder / name
        try:
            with open_container(path) as (content, blobs):
                if content["name"] != name:
                    raise ValueError("it is a copy of another")
                value = decode(content["value"], blobs)
        except OutOfHostMemory:
            raise  # a build would take more still
        except (*codec.MALFORMED, TrtxError) as error:
            if not isinstance(error.__cause__, OSError):
                _log.warning("Ignoring the cache entry %s: %s", name, error)
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def _put(self, name: str, value: Any, blobs: Blobs) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_container(self.folder / name, {"name": name, "value": value}, blobs)
            self._evict()
        except (OSError, TrtxError) as error:
            _log.warning("Going on without the engine cache: %s", error)

    def _evict(self) -> None:
        total = 0
        for path, status in self.entries():
            total += status.st_size
            if total > self.limit:
                total -= status.st_size
                path.unlink(missing_ok=True)
        for path, status in self._files(_DRAFT):
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def _files(self, pattern: re.Pattern[str]) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob("*"):
            if pattern.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another process evicted it
                    yield path, path.stat()


class KernelShelf:
    """The cache as a device's `KernelStore`."""

    def __init__(self, cache: Cache | None, environment: Mapping[str, str]) -> None:
        self._cache, self._environment = cache, environment

    def get(self, name: str) -> bytes | None:
        return self._cache.get_kernels(self._key(name)) if self._cache else None

    def put(self, name: str, data: bytes) -> None:
        if self._cache:
            self._cache.put_kernels(self._key(name), data)

    def _key(self, name: str) -> str:
        return hashlib.sha256(json.dumps([self._environment, name]).encode()).hexdigest()
