"""Device and pinned memory that is allocated once and reused."""

from collections.abc import Hashable

import numpy as np
import pycuda.driver as pycuda

from trtx import Array
from trtx_cuda.driver import Gpu
from trtx_cuda.streams import Stream

ALIGNMENT = 256  # what TensorRT asks of a binding
_SCRATCH_ALIGNMENT = 512


def aligned(nbytes: int) -> int:
    return max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT


def as_scratch(address: int) -> int:
    """The next address that TensorRT takes for an engine's scratch memory."""
    return address + -address % _SCRATCH_ALIGNMENT


def scratch_room(nbytes: int) -> int:
    """Enough for so much scratch memory behind any aligned address."""
    return aligned(nbytes) + _SCRATCH_ALIGNMENT - ALIGNMENT


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Block:
    """Memory that is freed in its own context, whichever thread lets go of it last. Freeing waits for the GPU."""

    def __init__(self, gpu: Gpu, nbytes: int, *, pinned: bool = False) -> None:
        self.nbytes = nbytes
        self.address: int
        if pinned:
            self.bytes = pycuda.pagelocked_empty(nbytes, np.uint8)
            self._allocation, self.address = self.bytes.base, self.bytes.ctypes.data
        else:
            self._allocation = pycuda.mem_alloc(nbytes)
            self.address = int(self._allocation)
        # Pinned memory backs arrays that users hold, and their exit handlers may still read those.
        self.free = gpu.finalize(self, self._allocation.free)
        self.free.atexit = not pinned


def upload_constant(gpu: Gpu, array: Array) -> Block:
    block = Block(gpu, aligned(array.nbytes))
    if array.size:
        stream = Stream(gpu)  # a blocking copy may return while its last part is still on its way
        pycuda.memcpy_htod_async(block.address, as_bytes(np.ascontiguousarray(array)), stream.raw)
        stream.raw.synchronize()
    return block


class Buffers:
    """Named blocks that only grow. An outgrown one of up to `kept_bytes` stays, and serves the sizes that it served."""

    def __init__(self, gpu: Gpu, *, kept_bytes: int = 0) -> None:
        self._gpu, self._kept_bytes = gpu, kept_bytes
        self._blocks: dict[Hashable, list[Block]] = {}
        self.drops = 0
        """How often a block was let go. Addresses hold for as long as this stays the same."""

    def reserve(self, name: Hashable, nbytes: int) -> Block:
        blocks = self._blocks.get(name, [])
        for block in blocks:
            if block.nbytes >= nbytes:
                return block
        headroom = blocks[-1].nbytes * 5 // 4 if blocks else 0  # so that sizes which creep upwards seldom need another
        larger = Block(self._gpu, aligned(max(nbytes, headroom)))
        kept = [block for block in blocks if block.nbytes <= self._kept_bytes]
        self.drops += len(blocks) - len(kept)
        self._blocks[name] = [*kept, larger]
        return larger

    @property
    def blocks(self) -> list[Block]:
        return [block for blocks in self._blocks.copy().values() for block in blocks]  # any thread may ask

    def clear(self) -> None:
        self._blocks.clear()
