"""A stage at one set of addresses: where its tensors lie, what crosses to and from the host, and its CUDA graph."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import pycuda.driver as pycuda

from trtx_cuda import green_loss
from trtx_cuda.call import Call
from trtx_cuda.capture import CapturedGraph, capture
from trtx_cuda.engine_gate import BusyError
from trtx_cuda.loaded import Loaded
from trtx_cuda.memory import Buffers
from trtx_cuda.stage import Stage
from trtx_cuda.streams import Stream
from trtx_cuda.transfer import Copy

_REFRESH_SECONDS, _SETTLING_SECONDS = 0.2, 120
_is_timed = ContextVar("is_timed", default=False)


@contextmanager
def always_captured() -> Iterator[None]:
    """For timing, which would mislead if some entrants had graphs and others not."""
    token = _is_timed.set(True)
    try:
        yield
    finally:
        _is_timed.reset(token)


class UncapturedError(Exception):
    """A stage with loops or branches has not run, because it could not be captured."""


@dataclass(frozen=True)
class Layout:
    addresses: dict[str, int]
    """Of every tensor and status word that the stage reads or writes."""
    scratch: int
    report: int
    uploads: tuple[Copy, ...]
    downloads: tuple[Copy, ...]
    passenger: Copy | None
    """A further tensor for the host. It lies right behind the report, so that one copy brings both."""

    @classmethod
    def plan(cls, loaded: Loaded, stage: Stage, call: Call, buffers: Buffers) -> "Layout":
        """Find room in `buffers` for the tensors that `call` has not yet given an address."""
        addresses = {name: call.addresses[name] for name in stage.edge if name in call.addresses}
        uploads = tuple(name for name in stage.inputs if name not in addresses)
        nbytes = {name: call.nbytes(name) for name in uploads}
        nbytes.update((name, size) for name, size in stage.nbytes.items() if name not in addresses)
        downloads = [name for name in stage.shapes if name not in stage.counted and call.is_wanted_on_host(name)]
        report, passenger = 0, None
        if stage.report.nbytes:
            passenger = min((name for name in downloads if name in nbytes), key=nbytes.__getitem__, default=None)
            room = stage.report.nbytes + (0 if passenger is None else max(nbytes.pop(passenger), 1))
            report = buffers.reserve(("report", stage.start), room).address
            addresses.update(stage.report.addresses(report))
            if passenger is not None:
                addresses[passenger] = report + stage.report.nbytes
                downloads.remove(passenger)
        slots: dict[Hashable, list[str]] = defaultdict(list)
        for name in nbytes:
            slot: Hashable = loaded.slots.get(name, name)
            if stage.controls:  # it runs once before its graph does, which must leave its inputs as they are
                slot = name if name in uploads else (stage.start, slot)
            slots[slot].append(name)
        for slot, names in slots.items():
            addresses.update(dict.fromkeys(names, buffers.reserve(slot, max(map(nbytes.__getitem__, names))).address))
        scratch = buffers.reserve(("scratch",), stage.scratch_bytes).address

        def download(name: str) -> Copy:
            return Copy(name, addresses[name], stage.nbytes[name], stage.shapes[name], call.dtype(name))

        inward, outward = tuple(call.copy(name, addresses[name]) for name in uploads), tuple(map(download, downloads))
        return cls(addresses, scratch, report, inward, outward, None if passenger is None else download(passenger))


class Placement:
    """Queues the stage, as a graph from its `due`-th launch on."""

    def __init__(self, stage: Stage, layout: Layout, *, due: float) -> None:
        self.stage, self.layout = stage, layout
        self.drops = -1
        """`Buffers.drops` when the layout was last known to hold."""
        self._graph: CapturedGraph | None = None
        self._changes = self._uses = 0
        self._due, self._not_before = due, 0.0
        self._settled = time.monotonic() + _SETTLING_SECONDS

    def launch(self, stream: Stream) -> None:
        self._uses += 1
        is_exposed = self._graph and (self.stage.sized_by_data or not self._graph.self_contained)
        if is_exposed and self._changes != self._shape_changes():
            self._graph, self._due, self._not_before = None, self._uses + (not self.stage.controls), 0.0
        if self._uses >= self._due and time.monotonic() >= self._not_before and self._may_capture():
            self._run_directly(stream)  # TensorRT defers work to the first run, which is not captured
            self._capture(stream)
            if self.stage.controls:  # that first run took one turn of each loop, and both sides of each branch
                if not self._graph:
                    raise UncapturedError
                self._graph.launch()
        elif self._graph:
            self._graph.launch()
        elif self.stage.controls:
            raise UncapturedError
        else:
            self._run_directly(stream)

    def renew(self) -> None:
        """Have the next launch capture the stage again."""
        self._due, self._not_before = 0, 0.0

    def rest(self) -> None:
        """TensorRT seems to have no better kernels to come. One late capture remains, in case that is mistaken."""
        if self._graph:
            self._not_before = self._settled

    def _may_capture(self) -> bool:
        engines = self.stage.engines
        if self._graph and any(engine.is_busy for engine in engines):
            return False  # a fresher graph is not worth a wait for another lane, which may be preparing a shape
        return not engines or _is_timed.get() or green_loss.may_capture_engines()

    def _capture(self, stream: Stream) -> None:
        insists = _is_timed.get() or bool(self.stage.controls and not self._graph)
        try:
            self._graph = capture(stream, self.enqueue, self.stage.engines, insists=insists)
        except BusyError:
            if not self._graph:
                return  # so the next call tries again
        else:
            self._changes = self._shape_changes()
            # TensorRT-RTX starts a dynamic shape on generic kernels, and compiles better ones in the background.
            may_improve = self.stage.dynamic and time.monotonic() < self._settled
            self._due = 2 * self._uses + 8 if may_improve or not self._graph else math.inf
        self._not_before = time.monotonic() + _REFRESH_SECONDS

    def _run_directly(self, stream: Stream) -> None:
        with stream.uncaptured() as plain:
            self.enqueue(plain)

    def enqueue(self, stream: Stream) -> None:
        if self.stage.clears_report:
            pycuda.memset_d32_async(self.layout.report, 0, self.stage.report.nbytes // 4, stream.raw)
        for index in range(len(self.stage.steps)):
            self.enqueue_step(index, stream)

    def enqueue_step(self, index: int, stream: Stream) -> None:
        layout, count = self.layout, self.layout.report + self.stage.report.count_offsets.get(index, 0)
        self.stage.steps[index].enqueue(layout.addresses, layout.scratch, count, stream)

    def _shape_changes(self) -> int:
        return sum(context.changes for context in self.stage.dynamic)
