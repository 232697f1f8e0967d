"""The peer's call from NumPy to NumPy, in every way of moving the data that we know to be fast somewhere."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver
from peer import Peer, time_on
from timers import fastest, wall

from trtx import Array

_MIB = 1 << 20


@dataclass(frozen=True)
class Way:
    upload: str = "driver"
    """`driver` lets it stage the caller's array. `pinned`, `graph` and `chunks` copy that into a pinned buffer first,
    which goes to the GPU before the graph, inside it, or in chunks while the rest is still being copied."""
    download_in_graph: bool = False
    threads: int = 0
    """Those that help the caller's to copy and send the chunks."""
    chunk_bytes: int = 0

    def __str__(self) -> str:
        chunks = f" of {self.chunk_bytes / _MIB:g} MiB" + f" by {self.threads + 1} threads" * bool(self.threads)
        return self.upload + chunks * bool(self.chunk_bytes) + ", outputs in the graph" * self.download_in_graph


_CHUNKINGS = [(0, _MIB // 2), (1, _MIB), (2, _MIB), (3, 2 * _MIB), (7, _MIB), (7, 2 * _MIB)]
WAYS = [
    *(Way(upload, in_graph) for upload in ("driver", "pinned", "graph") for in_graph in (False, True)),
    *(Way("chunks", in_graph, *chunking) for chunking in _CHUNKINGS for in_graph in (False, True)),
]


class Loop:
    """For inputs of one shape. A call returns the pinned buffers themselves, which the next call overwrites."""

    def __init__(self, peer: Peer, inputs: Mapping[str, Array], way: Way = WAYS[0]) -> None:
        self.way, self._peer = way, peer
        self._shape = inputs[peer.inputs[0]].shape
        self._host = peer.select(self._shape)
        self._outputs = [self._host[name] for name in peer.outputs]
        self._launch = peer.graph((self._shape, way.upload == "graph", way.download_in_graph), self._enqueue)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        peer, upload = self._peer, self.way.upload
        for name in peer.inputs:
            array = inputs[name]
            if upload == "chunks" and array.nbytes > self.way.chunk_bytes:
                self._upload_in_chunks(name, array)
            elif upload in ("driver", "chunks"):
                cuda.memcpy_htod_async(peer.addresses[name], array, peer.stream)
            else:
                np.copyto(self._host[name], array)
                if upload == "pinned":
                    cuda.memcpy_htod_async(peer.addresses[name], self._host[name], peer.stream)
        self._launch()
        if not self.way.download_in_graph:
            self._download()
        peer.stream.synchronize()
        return self._outputs

    def device_seconds(self, repeats: int) -> list[float]:
        """The engine alone, on the inputs of the last call."""
        self._peer.select(self._shape)
        return time_on(self._peer.stream, self._peer.graph((self._shape, False, False), self._peer.enqueue), repeats)

    def _enqueue(self) -> None:
        for name in self._peer.inputs if self.way.upload == "graph" else ():
            cuda.memcpy_htod_async(self._peer.addresses[name], self._host[name], self._peer.stream)
        self._peer.enqueue()
        if self.way.download_in_graph:
            self._download()

    def _download(self) -> None:
        for name in self._peer.outputs:
            cuda.memcpy_dtoh_async(self._host[name], self._peer.addresses[name], self._peer.stream)

    def _upload_in_chunks(self, name: str, array: Array) -> None:
        source, staging = array.reshape(-1).view(np.uint8), self._host[name].reshape(-1).view(np.uint8)
        size, address, stream = self.way.chunk_bytes, self._peer.addresses[name], self._peer.stream
        starts = iter(range(0, source.size, size))

        def send() -> None:
            for start in starts:
                np.copyto(pinned := staging[start : start + size], source[start : start + size])
                cuda.memcpy_htod_async(address + start, pinned, stream)

        helpers = [_threads(self.way.threads).submit(send) for _ in range(self.way.threads)]
        send()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def fastest_loop(peer: Peer, inputs: Mapping[str, Array]) -> Loop:
    largest = max(inputs[name].nbytes for name in peer.inputs)
    loops = {str(way): Loop(peer, inputs, way) for way in WAYS if way.chunk_bytes < largest}
    return loops[fastest({name: wall(partial(loop, inputs)) for name, loop in loops.items()})]


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    context = driver.cuCtxGetCurrent()[1]
    return ThreadPoolExecutor(count, initializer=driver.cuCtxSetCurrent, initargs=(context,))
