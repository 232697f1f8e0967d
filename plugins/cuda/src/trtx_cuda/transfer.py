"""Copies between the host and the GPU."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import pycuda.driver as pycuda

from trtx import Array
from trtx_cuda.driver import Gpu
from trtx_cuda.memory import Block, as_bytes
from trtx_cuda.pools import HostPool
from trtx_cuda.streams import Stream

_THREADED_BYTES = 6 << 20  # from here on, waking threads costs less than they save
_CHUNK_BYTES, _SEGMENT_BYTES = 2 << 20, 8 << 20
_MOST_HELPERS = 3
HELPER_NAME = "trtx-upload"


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
        self._gpu, self._stream = gpu, stream
        self._staging = defaultdict[str, list[Block]](list)
        self._threads = ThreadPoolExecutor(_MOST_HELPERS, HELPER_NAME)
        self._outputs = HostPool(gpu)

    def upload(self, array: Array, copy: Copy, *, may_pin: bool = True) -> None:
        """Pinning is slow, so a call pins one more segment at most, and the driver stages the rest."""
        name, address, nbytes, _, dtype = copy
        source = np.asarray(array, dtype, "C")
        if nbytes >= _THREADED_BYTES:
            segments = self._staging[name]
            if may_pin and len(segments) * _SEGMENT_BYTES < nbytes:
                segments.append(Block(self._gpu, _SEGMENT_BYTES, pinned=True))
            self._upload_in_chunks(segments, as_bytes(source), address)
        elif nbytes:  # the driver stages it in chunks, faster than one NumPy copy
            # Python's buffers have no format for a type such as bfloat16.
            pycuda.memcpy_htod_async(address, as_bytes(source) if dtype.kind == "V" else source, self._stream.raw)

    def _upload_in_chunks(self, segments: list[Block], source: Array, address: int) -> None:
        raw, staged = self._stream.raw, min(len(segments) * _SEGMENT_BYTES, source.size)
        starts = iter(range(0, staged, _CHUNK_BYTES))

        def send() -> None:
            with self._gpu:
                for start in starts:
                    chunk, (segment, at) = source[start : start + _CHUNK_BYTES], divmod(start, _SEGMENT_BYTES)
                    np.copyto(pinned := segments[segment].bytes[at : at + chunk.size], chunk)
                    pycuda.memcpy_htod_async(address + start, pinned, raw)

        helpers = [self._threads.submit(send) for _ in range(min(staged // _CHUNK_BYTES - 1, _MOST_HELPERS))]
        try:
            if staged < source.size:
                pycuda.memcpy_htod_async(address + staged, source[staged:], raw)
            send()
        finally:
            wait(started := [helper for helper in helpers if not helper.cancel()])
        for helper in started:
            helper.result()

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
