"""Device and pinned memory that is allocated once and reused."""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import pycuda.driver as pycuda

from trtx_cuda.driver import Gpu

ALIGNMENT = 256  # what TensorRT asks of a binding
_SPARE_BLOCKS = 4


def aligned(nbytes: int) -> int:
    return max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT


class Block:
    """Memory that is freed in its own context, whichever thread lets go of it last."""

    def __init__(self, gpu: Gpu, nbytes: int, *, pinned: bool) -> None:
        self.nbytes = nbytes
        self.address: int
        if pinned:
            self.bytes = pycuda.pagelocked_empty(nbytes, np.uint8)
            allocation, self.address = self.bytes.base, self.bytes.ctypes.data
        else:
            allocation = pycuda.mem_alloc(nbytes)
            self.address = int(allocation)
        # Pinned memory backs arrays that users hold, and their exit handlers may still read those.
        weakref.finalize(self, _free, gpu, allocation).atexit = not pinned


def _free(gpu: Gpu, allocation: Any) -> None:
    with gpu:
        allocation.free()


class Buffers:
    """Named blocks that only grow. An outgrown one of up to `kept_bytes` stays, and serves the sizes that it served."""

    def __init__(self, gpu: Gpu, *, pinned: bool = False, kept_bytes: int = 0) -> None:
        self._gpu, self._pinned, self._kept_bytes = gpu, pinned, kept_bytes
        self._blocks: dict[object, list[Block]] = {}

    def reserve(self, name: object, nbytes: int) -> Block:
        blocks = self._blocks.get(name, [])
        for block in blocks:
            if block.nbytes >= nbytes:
                return block
        headroom = blocks[-1].nbytes * 5 // 4 if blocks else 0  # so that sizes which creep upwards seldom need another
        larger = Block(self._gpu, aligned(max(nbytes, headroom)), pinned=self._pinned)
        self._blocks[name] = [*(block for block in blocks if block.nbytes <= self._kept_bytes), larger]
        return larger

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for blocks in self._blocks.values() for block in blocks)

    def clear(self) -> None:
        self._blocks.clear()


class Lease:
    """Holds a block of a pool, and gives it back once nothing refers to it."""

    __slots__ = ("__array_interface__", "_give_back", "block")
    __array_interface__: dict[str, Any]

    def __init__(self, block: Block, give_back: Callable[[Block], None]) -> None:
        self.block, self._give_back = block, give_back

    def __del__(self) -> None:
        self._give_back(self.block)


class Pool:
    """Blocks for outputs, which belong to the caller until dropped. Sizes are powers of two, and few are kept spare."""

    def __init__(self, gpu: Gpu, *, pinned: bool = False) -> None:
        self._gpu, self._pinned = gpu, pinned
        self._spare: dict[int, deque[Block]] = defaultdict(lambda: deque(maxlen=_SPARE_BLOCKS))
        self._lent: dict[int, int] = {}  # changed by single operations only, since any thread gives back
        self._open = True

    @property
    def lent_blocks(self) -> int:
        return len(self._lent)

    def lease(self, nbytes: int) -> Lease:
        size = max(1 << (nbytes - 1).bit_length(), ALIGNMENT)
        spare = self._spare[size]
        block = spare.pop() if spare else Block(self._gpu, size, pinned=self._pinned)
        self._lent[block.address] = size
        return Lease(block, self._give_back)

    def _give_back(self, block: Block) -> None:
        del self._lent[block.address]
        if self._open:
            self._spare[block.nbytes].append(block)

    def close(self) -> None:
        self._open = False
        self._spare.clear()
