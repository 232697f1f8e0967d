"""Keeps a new batch size from stalling a call.

TensorRT-RTX compiles convolutions and pools anew for each batch size, and the first run waits a second for that. So
that run is made on another thread, in a context of its own. Meanwhile, calls are padded to a size that is ready.
"""

import logging
import math
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pycuda.driver as pycuda

from trtx import TrtxError
from trtx_cuda.engine import BoundEngine, Context, Shapes
from trtx_cuda.loaded import Loaded
from trtx_cuda.memory import ALIGNMENT, Block, aligned
from trtx_cuda.shape_memory import Account
from trtx_cuda.streams import Stream

_log = logging.getLogger("trtx.cuda")
_MOST_PADDED_BYTES = 256 << 20


class Batch(NamedTuple):
    profile: int
    size: int


class Batches:
    """Runs an engine whose batch `may_pad`. The lane's own context meets only sizes that are ready, where it can."""

    def __init__(self, loaded: Loaded, context: Context, account: Account) -> None:
        self.context, self.step, self._loaded, self._account = context, context.step, loaded, account
        self._ready: set[Batch] = set()
        self._helper: tuple[Context, Stream] | None = None
        self._thread: threading.Thread | None = None

    def prepare_ends(self) -> None:
        """Each profile's largest size, which can stand in for any other, and its optimal one."""
        with closing(Stream(self._loaded.gpu, green=False)) as stream:
            for profile, ranges in enumerate(self.step.profiles):
                if names := self._varying(profile):
                    largest = min(ranges[name].max[0] for name in names)
                    for size in dict.fromkeys([largest, ranges[names[0]].opt[0]]):
                        if self._takes(batch := Batch(profile, size)):
                            self._prepare(self.context, batch, stream)

    def bind(self, profile: int, shapes: Shapes) -> "BoundEngine | Padded":
        self.step.check(profile, shapes)
        sizes = {shapes[name][0] for name in self._varying(profile)}
        if len(sizes) != 1 or not self._takes(batch := Batch(profile, min(sizes))):
            return self.context.bind(profile, shapes)
        larger = [one for one in self._ready.copy() if one.profile == profile and one.size >= batch.size]
        if not larger or batch in larger:
            return self.context.bind(profile, shapes)
        whole = self.context.bind(profile, self._shapes(min(larger)))
        offsets, nbytes = self._lay_out(whole)
        share = {name: self._nbytes(name, shape) // min(larger).size for name, shape in self._padded(whole).items()}
        outputs = {
            name: (rows // min(larger).size * batch.size, *rest) for name, (rows, *rest) in whole.outputs.items()
        }
        return Padded(self, batch, min(larger).size, whole, outputs, offsets, share, nbytes)

    def is_ready(self, batch: Batch) -> bool:
        return batch in self._ready

    def ask_for(self, batch: Batch) -> None:
        """Start to prepare it, unless another is under way. A size that matters is asked for again."""
        if batch not in self._ready and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._prepare_aside, args=[batch], name="trtx-batch")
            self._thread.start()

    def wait(self) -> None:
        if self._thread and self._thread is not threading.current_thread():  # the garbage collector may run there
            self._thread.join()

    def forget(self) -> None:
        """Close both contexts. Only the largest sizes count as ready afterwards, from the kernels that are kept."""
        self.wait()
        self.context.close()
        if self._helper:
            for part in self._helper:
                part.close()
        self._helper = None
        self._ready = set({one.profile: one for one in sorted(self._ready)}.values())

    def _prepare_aside(self, batch: Batch) -> None:
        try:
            with self._loaded.gpu, self._account.growing():
                if not self._helper:
                    stream = Stream(self._loaded.gpu, green=False)
                    self._helper = Context(self.context.engine, stream), stream
                self._prepare(self._helper[0], batch, self._helper[1])
        except TrtxError as error:
            _log.debug("Cannot prepare a batch of %d: %s", batch.size, error)
        finally:
            self._ready.add(batch)  # after a failure the call tries for itself, and meets the error if it lasts

    def _prepare(self, context: Context, batch: Batch, stream: Stream) -> None:
        """Run once on zeros, in memory that is freed again. A failure is left for a call at this size to meet."""
        try:
            bound = context.bind(batch.profile, self._shapes(batch))
            offsets, nbytes = self._lay_out(bound, every=True)
            if nbytes - bound.scratch_bytes > _MOST_PADDED_BYTES:
                return
            block = Block(self._loaded.gpu, nbytes + ALIGNMENT)
            try:
                addresses = {name: block.address + offset for name, offset in offsets.items()}
                addresses.update({self.step.status.name: block.address + nbytes} if self.step.status else {})
                pycuda.memset_d32_async(block.address, 0, nbytes // 4, stream.raw)
                bound.enqueue(addresses, block.address, 0, stream)
            finally:
                stream.raw.synchronize()
                block.free()
        except (TrtxError, pycuda.MemoryError) as error:
            _log.debug("Cannot prepare a batch of %d: %s", batch.size, error)
        else:
            self._ready.add(batch)

    def _varying(self, profile: int) -> list[str]:
        return [name for name, one in self.step.profiles[profile].items() if one.min != one.max]

    def _takes(self, batch: Batch) -> bool:
        """A profile that fixes the batch of some inputs but not of others is left alone."""
        ranges, shapes = self.step.profiles[batch.profile], self._shapes(batch)
        batched = [name for name in ranges if len({s for one in self.step.profiles for s in one[name]}) > 1]
        is_whole = batched == self._varying(batch.profile)
        return is_whole and batch.size > 0 and all(ranges[name].holds(shape) for name, shape in shapes.items())

    def _shapes(self, batch: Batch) -> Shapes:
        ranges = self.step.profiles[batch.profile].items()
        return {name: one.opt if one.min == one.max else (batch.size, *one.opt[1:]) for name, one in ranges}

    def _padded(self, bound: BoundEngine) -> Shapes:
        return {**{name: bound.inputs[name] for name in self._varying(bound.profile)}, **bound.outputs}

    def _lay_out(self, bound: BoundEngine, *, every: bool = False) -> tuple[dict[str, int], int]:
        """Where the padded tensors, or `every` one, lie behind the engine's scratch memory, and the size of it all."""
        offsets, end = {}, aligned(bound.scratch_bytes)
        for name, shape in ({**bound.inputs, **bound.outputs} if every else self._padded(bound)).items():
            offsets[name], end = end, end + aligned(self._nbytes(name, shape))
        return offsets, end

    def _nbytes(self, name: str, shape: tuple[int, ...]) -> int:
        return math.prod(shape) * self._loaded.program.dtypes[name].itemsize


@dataclass(frozen=True)
class Padded:
    """An engine at a batch size that is not ready, run at a larger `size` on copies in the scratch memory."""

    runner: Batches
    batch: Batch
    size: int
    whole: BoundEngine
    outputs: Shapes
    offsets: Mapping[str, int]
    sample_bytes: Mapping[str, int]
    scratch_bytes: int
    counted: tuple[str, ...] = ()

    def enqueue(self, addresses: Mapping[str, int], scratch: int, count: int, stream: Stream) -> None:
        """The padding repeats the samples, so it can overflow only if they do."""
        copies = {name: scratch + offset for name, offset in self.offsets.items()}

        def copy(name: str, target: int, source: int, samples: int) -> None:
            if nbytes := samples * self.sample_bytes[name]:
                pycuda.memcpy_dtod_async(target, source, nbytes, stream.raw)

        for name in copies.keys() - self.outputs.keys():
            copy(name, copies[name], addresses[name], filled := self.batch.size)
            while more := min(filled, self.size - filled):
                copy(name, copies[name] + filled * self.sample_bytes[name], copies[name], more)
                filled += more
        self.whole.enqueue({**addresses, **copies}, scratch, count, stream)
        for name in self.outputs:
            copy(name, addresses[name], copies[name], self.batch.size)
