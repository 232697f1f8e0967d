"""Times generated kernels one by one, for a fuser to choose among."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx.ext import Chip, FusedLaunch
from trtx_cuda.capture import capture
from trtx_cuda.driver import Gpu, checked
from trtx_cuda.memory import Block, aligned
from trtx_cuda.modules import Base, Launches, Modules, compile_all
from trtx_cuda.streams import Stream

_SHARED_BYTES = bindings.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
_SMALL_NUMBERS = 0xA0002000  # 2^-7 and -2^-7 in fp16, and a tiny number in fp32
# A graph takes some microseconds to start. Few different counts keep that the same for the kernels that are compared.
_REPEATS = ((40e-6, 12), (400e-6, 3), (math.inf, 1))


class Subject(NamedTuple):
    """One of some launches, and what gives it sound data."""

    launches: Launches
    number: int
    prepare: Callable[[Stream], None]


def seconds_behind_itself(stream: Stream, subjects: Sequence[Subject], rounds: int = 2) -> list[float]:
    """The time of each in a graph that repeats it, at best of some rounds. Infinity if the driver refuses it."""
    rough: dict[int, list[Any]] = {}
    with stream.uncaptured() as plain:
        for at, (launches, number, prepare) in enumerate(subjects):
            prepare(plain)
            with suppress(TrtxError):  # too many threads or registers; a fault while it runs shows at the wait
                rough[at] = _between_events(plain, partial(launches.enqueue, plain, [number]), 1)
    stream.raw.synchronize()
    graphs, fine = [], {}
    for at, events in rough.items():
        launches, number, prepare = subjects[at]
        repeats = next(count for limit, count in _REPEATS if _shortest(events) < limit)
        enqueue = partial(launches.enqueue, indices=[number] * repeats)
        graphs.append(graph := capture(stream, enqueue))
        with stream.uncaptured() as plain:
            prepare(plain)
        fine[at] = repeats, _between_events(stream, graph.launch if graph else partial(enqueue, stream), rounds)
    stream.raw.synchronize()
    return [_shortest(fine[at][1]) / fine[at][0] if at in fine else math.inf for at in range(len(subjects))]


def _between_events(stream: Stream, work: Callable[[], object], rounds: int) -> list[Any]:
    """The first run warms up, and keeps the GPU busy while the others are queued."""
    events = [pycuda.Event() for _ in range(rounds + 1)]
    for event in events:
        work()
        event.record(stream.raw)
    return events


def _shortest(events: Sequence[Any]) -> float:
    return float(min(end.time_since(start) for start, end in pairwise(events))) / 1e3


class CudaStopwatch:
    """Until it is closed, it remembers the times, and a program that is loaded takes its machine code."""

    def __init__(self, gpu: Gpu, quiet: Callable[[], AbstractContextManager[object]]) -> None:
        self._gpu, self._quiet = gpu, quiet
        self._known: dict[Hashable, float] = {}
        shared_bytes = checked(bindings.cuDeviceGetAttribute(_SHARED_BYTES, checked(bindings.cuDeviceGet(gpu.index))))
        self.chip = Chip(gpu.capability, gpu.multiprocessors, shared_bytes)

    def seconds(self, launches: Sequence[FusedLaunch], nbytes: int) -> list[float]:
        keys = [(one.source, tuple(one.grid), one.threads, one.shared, tuple(map(repr, one.args))) for one in launches]
        if new := {key: one for key, one in zip(keys, launches, strict=True) if key not in self._known}:
            cubins = compile_all(self._gpu, (one.source for one in new.values()), None)
            self._gpu.tried.update(cubins)
            with self._quiet(), self._gpu:
                self._known.update(zip(new, self._time(list(new.values()), cubins, aligned(nbytes)), strict=True))
        return [self._known[key] for key in keys]

    def _time(self, launches: Sequence[FusedLaunch], cubins: dict[str, bytes], nbytes: int) -> list[float]:
        modules, blocks = Modules(self._gpu), list[Block]()

        def fill(bases: Sequence[Base], stream: Stream) -> None:
            for block in blocks[: len(bases)]:
                pycuda.memset_d32_async(block.address, _SMALL_NUMBERS, nbytes // 4, stream.raw)

        with ExitStack() as closing:
            stream = Stream(self._gpu)
            for close in (stream.close, blocks.clear, modules.close, stream.raw.synchronize):
                closing.callback(close)
            modules.load(cubins)
            subjects = {}
            for at, launch in enumerate(launches):
                try:
                    one = Launches(modules, [launch])
                except TrtxError:  # too much shared memory
                    continue
                # Launches are timed apart, so they can all use the same few blocks.
                blocks += [Block(self._gpu, nbytes) for _ in one.bases[len(blocks) :]]
                one.point_at([block.address for block in blocks])
                subjects[at] = Subject(one, 0, partial(fill, one.bases))
            found = dict(zip(subjects, seconds_behind_itself(stream, list(subjects.values())), strict=True))
        return [found.get(at, math.inf) for at in range(len(launches))]

    def close(self) -> None:
        self._known.clear()
        self._gpu.tried.clear()
