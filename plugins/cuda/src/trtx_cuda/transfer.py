"""Copies between the host and the GPU."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import pycuda.driver as pycuda

from trtx import Array
from trtx_cuda.driver import Gpu
from trtx_cuda.memory import Buffers, as_bytes
from trtx_cuda.pools import HostPool
from trtx_cuda.streams import Stream

_THREADED_BYTES = 6 << 20  # from here on, waking threads costs less than they save
_CHUNK_BYTES = 2 << 20


class Copy(NamedTuple):
    """A tensor that goes to or comes from this address on the GPU."""

    name: str
    address: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Transfers:
    """Queues copies. The stream must be waited for before a name is uploaded again, or a download is read."""

    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        self._stream = stream
        self._staging = Buffers(gpu, pinned=True)
        self._threads = ThreadPoolExecutor(4, "trtx-upload")
        self._outputs = HostPool(gpu)

    def upload(self, array: Array, copy: Copy) -> None:
        name, address, nbytes, _, dtype = copy
        source = np.asarray(array, dtype, "C")
        if nbytes >= _THREADED_BYTES:
            self._upload_in_chunks(name, as_bytes(source), address)
        elif nbytes:  # the driver stages it in chunks, faster than one NumPy copy
            # Python's buffers have no format for a type such as bfloat16.
            pycuda.memcpy_htod_async(address, as_bytes(source) if dtype.kind == "V" else source, self._stream.raw)

    def _upload_in_chunks(self, name: str, source: Array, address: int) -> None:
        staging = self._staging.reserve(name, source.size).bytes[: source.size]
        parts = [slice(start, start + _CHUNK_BYTES) for start in range(0, source.size, _CHUNK_BYTES)]
        copies = [self._threads.submit(np.copyto, staging[part], source[part]) for part in parts]
        try:
            for part, copy in zip(parts, copies, strict=True):
                copy.result()
                pycuda.memcpy_htod_async(address + part.start, staging[part], self._stream.raw)
        finally:
            wait(copies)

    def download(self, address: int, nbytes: int) -> Array:
        """Bytes that pass to the caller."""
        raw = self._outputs.take(nbytes)
        if nbytes:
            pycuda.memcpy_dtoh_async(raw, address, self._stream.raw)
        return raw

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            pycuda.memcpy_dtod_async(target, source, nbytes, self._stream.raw)

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._staging.clear()
        self._outputs.close()
