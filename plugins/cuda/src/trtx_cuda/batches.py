"""Keeps a new batch size from stalling a call.

TensorRT-RTX compiles convolutions and pools anew for each batch size, and the first run waits a second for that. So
that run is made on another thread, in a context of its own. Meanwhile, calls are padded to a size that is ready.
This ends once several lanes share the engine: each call then runs at its own size.
"""

import logging
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pycuda.driver as pycuda

from trtx import TrtxError
from trtx_cuda.engine import BoundEngine, Context, Shapes
from trtx_cuda.loaded import Loaded
from trtx_cuda.memory import Block, Buffers, aligned, as_scratch, scratch_room
from trtx_cuda.shape_memory import Account
from trtx_cuda.streams import Stream

_log = logging.getLogger("trtx.cuda")
_MOST_PADDED_BYTES = 256 << 20


class Batch(NamedTuple):
    profile: int
    size: int


class Batches:
    """Runs an engine whose batch `may_pad`, in a `context` that meets only sizes that are ready, where it can.

    Making one prepares each profile's optimal size, and its largest, which can stand in for any other.
    """

    def __init__(self, loaded: Loaded, context: Context, buffers: Buffers, account: Account) -> None:
        self.context, self.step = context, context.step
        self._loaded, self._buffers, self._account = loaded, buffers, account
        self._stream = Stream(loaded.gpu, green=False)
        self._helper = Context(context.engine, self._stream, aside=True)  # it shares the kernels that it compiles
        self._ready: set[Batch] = set()
        self._thread: threading.Thread | None = None
        for profile, ranges in enumerate(self.step.profiles):
            if varying := [ranges[name] for name in self._varying(profile)]:
                for size in dict.fromkeys([min(one.max[0] for one in varying), varying[0].opt[0]]):
                    with account.growing():
                        if self._takes(batch := Batch(profile, size)) and self._prepare(batch):
                            self._ready.add(batch)

    def bind(self, profile: int, shapes: Shapes) -> "BoundEngine | Padded":
        self.step.check(profile, shapes)
        sizes = {shapes[name][0] for name in self._varying(profile)}
        if self.context.engine.is_shared or len(sizes) != 1 or not self._takes(batch := Batch(profile, min(sizes))):
            return self.context.bind(profile, shapes)
        ready = min((one for one in self._ready.copy() if one.profile == profile and one >= batch), default=batch)
        if ready == batch:
            return self.context.bind(profile, shapes)
        whole = self.context.bind(profile, self._shapes(ready))
        nbytes = self._nbytes({**{name: whole.inputs[name] for name in self._varying(profile)}, **whole.outputs})
        block = self._buffers.reserve(("padded", self.step.outputs), sum(map(aligned, nbytes.values())))
        outputs = {name: (rows // ready.size * batch.size, *rest) for name, (rows, *rest) in whole.outputs.items()}
        return Padded(self, batch, ready.size, whole, outputs, nbytes, block, whole.scratch_bytes)

    def is_ready(self, batch: Batch) -> bool:
        return batch in self._ready or self.context.engine.is_shared

    def ask_for(self, batch: Batch) -> None:
        """Start to prepare it, unless another is under way. A size that matters is asked for again."""
        if batch not in self._ready and not (self._thread and self._thread.is_alive()):
            # A model's finalizer waits for this thread, which would deadlock if the collector ran it during a capture.
            arguments = batch, self._account.keep_alive()
            self._thread = threading.Thread(target=self._prepare_aside, args=arguments, name="trtx-batch", daemon=False)
            self._thread.start()

    def wait(self) -> None:
        if self._thread and self._thread is not threading.current_thread():  # the model's finalizer may run there
            self._thread.join()

    def close(self) -> None:
        self.wait()
        for part in (self.context, self._helper, self._stream):
            part.close()

    def _prepare_aside(self, batch: Batch, kept_alive: object) -> None:
        try:
            with self.context.engine.preparing, self._loaded.gpu, self._account.growing():
                if not self.context.engine.is_shared:
                    self._prepare(batch)
        except TrtxError as error:
            _log.debug("Cannot prepare a batch of %d: %s", batch.size, error)
        finally:
            self._ready.add(batch)  # after a failure the call tries for itself, and meets the error if it lasts

    def _prepare(self, batch: Batch) -> bool:
        """Run once on zeros, in memory that is freed again. A failure is left for a call at this size to meet."""
        try:
            bound = self._helper.bind(batch.profile, self._shapes(batch))
            nbytes = self._nbytes({**bound.inputs, **bound.outputs})
            nbytes.update({self.step.status.name: 4} if self.step.status else {})
            if (total := sum(map(aligned, nbytes.values()))) > _MOST_PADDED_BYTES:
                return False
            block = Block(self._loaded.gpu, total + scratch_room(bound.scratch_bytes))
            try:
                pycuda.memset_d32_async(block.address, 0, total // 4, self._stream.raw)
                bound.enqueue(_laid_out(nbytes, block), as_scratch(block.address + total), 0, self._stream)
            finally:
                self._stream.raw.synchronize()
                block.free()
        except (TrtxError, pycuda.MemoryError) as error:
            _log.debug("Cannot prepare a batch of %d: %s", batch.size, error)
            return False
        return True

    def _varying(self, profile: int) -> list[str]:
        return [name for name, one in self.step.profiles[profile].items() if one.min != one.max]

    def _takes(self, batch: Batch) -> bool:
        """A profile that fixes the batch of some inputs but not of others is left alone."""
        ranges, shapes = self.step.profiles[batch.profile], self._shapes(batch)
        batched = [name for name in ranges if len({shape for one in self.step.profiles for shape in one[name]}) > 1]
        is_whole = batched == self._varying(batch.profile)
        return is_whole and batch.size > 0 and all(ranges[name].holds(shape) for name, shape in shapes.items())

    def _shapes(self, batch: Batch) -> Shapes:
        ranges = self.step.profiles[batch.profile].items()
        return {name: one.opt if one.min == one.max else (batch.size, *one.opt[1:]) for name, one in ranges}

    def _nbytes(self, shapes: Shapes) -> dict[str, int]:
        return {name: math.prod(shape) * self._loaded.program.dtypes[name].itemsize for name, shape in shapes.items()}


def _laid_out(nbytes: Mapping[str, int], block: Block) -> dict[str, int]:
    addresses, address = {}, block.address
    for name, size in nbytes.items():
        addresses[name], address = address, address + aligned(size)
    return addresses


@dataclass(frozen=True)
class Padded:
    """An engine at a batch that is not ready. It runs `whole` at a larger `size`, on copies that lie in the `block`."""

    runner: Batches
    batch: Batch
    size: int
    whole: BoundEngine
    outputs: Shapes
    nbytes: Mapping[str, int]
    block: Block
    scratch_bytes: int

    def enqueue(self, addresses: Mapping[str, int], scratch: int, count: int, stream: Stream) -> None:
        """The padding repeats the samples, so it can overflow only if they do."""
        copies = _laid_out(self.nbytes, self.block)
        each = {name: nbytes // self.size for name, nbytes in self.nbytes.items()}

        def copy(target: int, source: int, nbytes: int) -> None:
            if nbytes:
                pycuda.memcpy_dtod_async(target, source, nbytes, stream.raw)

        for name in copies.keys() - self.outputs.keys():
            copy(copies[name], addresses[name], filled := self.batch.size * each[name])
            while more := min(filled, self.nbytes[name] - filled):
                copy(copies[name] + filled, copies[name], more)
                filled += more
        self.whole.enqueue({**addresses, **copies}, scratch, count, stream)
        for name in self.outputs:
            copy(addresses[name], copies[name], self.batch.size * each[name])
