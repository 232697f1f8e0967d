"""Memory for outputs, which belongs to the caller until it is dropped. Sizes are powers of two, and few are spare."""

from collections import defaultdict, deque
from typing import Any

import numpy as np

from trtx import Array
from trtx_cuda import forking
from trtx_cuda.driver import Gpu
from trtx_cuda.memory import ALIGNMENT, Block
from trtx_cuda.streams import PER_THREAD_STREAM, CallerStream, Event, Stream

_SPARE_BLOCKS = 4
_PINNED_OUTPUTS = 16


def _block_size(nbytes: int) -> int:
    return 1 << (nbytes - 1).bit_length() if nbytes > ALIGNMENT else ALIGNMENT


def _spare_blocks() -> dict[int, deque[Block]]:
    return defaultdict(lambda: deque(maxlen=_SPARE_BLOCKS))


class HostPool:
    """Pinned memory, so that a download lands straight in the array that the caller gets."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._spare = _spare_blocks()
        self.lent: set[Block] = set()  # changed by single operations only, since any thread gives back
        self._open = True
        forking.lenders.add(self)

    def take(self, nbytes: int) -> Array:
        """Bytes that are pinned, unless the caller is holding on to many such."""
        if not nbytes or len(self.lent) >= _PINNED_OUTPUTS:
            return np.empty(nbytes, np.uint8)
        size = _block_size(nbytes)
        spare = self._spare[size]
        block = spare.pop() if spare else Block(self._gpu, size, pinned=True)
        self.lent.add(block)
        return np.asarray(_HostLease(self, block, nbytes))

    def give_back(self, block: Block) -> None:
        self.lent.discard(block)
        if self._open:
            self._spare[block.nbytes].append(block)

    def close(self) -> None:
        self._open = False
        self._spare.clear()


class _HostLease:
    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: HostPool, block: Block, nbytes: int) -> None:
        self._pool, self._block = pool, block
        self.__array_interface__: dict[str, Any] = {
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (block.address, False),
        }

    def __del__(self) -> None:
        self._pool.give_back(self._block)


class Readers:
    """The streams on which others may have queued work on a block."""

    def __init__(self) -> None:
        self.streams: dict[int, CallerStream] = {}
        self.any_stream = False

    def add(self, stream: CallerStream) -> None:
        known = self.streams.get(stream.handle)
        if known is None or not known.is_alive():
            self.streams[stream.handle] = stream


class Lease:
    """Holds a block of a `DevicePool`, and gives it back once nothing refers to it."""

    def __init__(self, pool: "DevicePool", block: Block) -> None:
        self._pool, self.block, self.readers = pool, block, Readers()

    def __del__(self) -> None:
        self._pool.give_back(self.block, self.readers)


class DevicePool:
    """Blocks that `stream` writes to. One that was dropped is written again only after all its readers' queued work."""

    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        self._gpu, self._stream = gpu, stream
        self._dropped: deque[tuple[Block, Readers]] = deque()
        self._still_read: dict[int, list[tuple[Block, list[Event]]]] = defaultdict(list)
        self._read_anywhere: dict[int, list[Block]] = defaultdict(list)
        self._spare = _spare_blocks()
        self._open = True

    def give_back(self, block: Block, readers: Readers) -> None:
        """Any thread may call this at any time, even inside a capture, so it leaves CUDA to `collect`."""
        if self._open:
            self._dropped.append((block, readers))

    def collect(self, awaited: set[int]) -> None:
        """Take in the dropped blocks. Next, the pool's stream must be made to wait for the `awaited` streams."""
        shared = awaited - {PER_THREAD_STREAM}
        for _ in range(len(self._dropped)):
            block, readers = self._dropped.popleft()
            others = [stream for handle, stream in readers.streams.items() if handle not in shared]
            if readers.any_stream or not all(stream.is_alive() for stream in others):
                self._read_anywhere[block.nbytes].append(block)
            else:
                self._still_read[block.nbytes].append((block, [Event().record(stream.handle) for stream in others]))
        if any(len(blocks) >= _SPARE_BLOCKS for blocks in self._read_anywhere.values()):
            self._outwait_unknown_readers()
        for size, entries in self._still_read.items():
            for entry in [entry for entry in entries if all(event.has_passed() for event in entry[1])]:
                entries.remove(entry)
                self._spare[size].append(entry[0])

    def _outwait_unknown_readers(self) -> None:
        # Freeing waits for every stream. Unlike a wait on the context, it does not spoil another thread's capture.
        Block(self._gpu, ALIGNMENT).free()
        while self._read_anywhere:
            size, blocks = self._read_anywhere.popitem()
            self._spare[size].extend(blocks)

    def lease(self, nbytes: int) -> Lease:
        size = _block_size(nbytes)
        if self._spare[size]:
            return Lease(self, self._spare[size].pop())
        if len(self._still_read[size]) < _SPARE_BLOCKS:  # another block is better than waiting for a stranger's work
            return Lease(self, Block(self._gpu, size))
        block, events = self._still_read[size].pop(0)
        for event in events:
            event.delay(self._stream.handle)
        return Lease(self, block)

    def close(self) -> None:
        self._open = False
        self._dropped.clear()
        self._still_read.clear()
        self._read_anywhere.clear()
        self._spare.clear()
