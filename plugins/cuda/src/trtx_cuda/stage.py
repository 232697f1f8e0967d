"""A run of engines and kernels that needs nothing from the host, replayed as one CUDA graph."""

import math
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtx_cuda.capture import CapturedGraph, capture
from trtx_cuda.driver import Stream
from trtx_cuda.engine import BoundEngine, Engine, Shapes
from trtx_cuda.kernel import BoundKernel, KernelRunner

_GRAPHS_PER_STAGE = 8
_REFRESH_SECONDS = 0.2


class _Replay:
    """The graph for one set of addresses, and when to capture it next."""

    def __init__(self, due: float) -> None:
        self.graph: CapturedGraph | None = None
        self.changes = self.uses = 0
        self.due, self.not_before = due, 0.0


class Stage:
    """Steps bound to one set of shapes, up to the first whose outputs' sizes have to be read back."""

    def __init__(
        self,
        runners: Sequence[Engine | KernelRunner],
        profile: int,
        shapes: Shapes,
        dtypes: Mapping[str, np.dtype[Any]],
    ) -> None:
        self.steps: list[BoundEngine | BoundKernel] = []
        self.shapes: dict[str, tuple[int, ...]] = {}
        for runner in runners:
            self.steps.append(runner.bind(profile, {**shapes, **self.shapes}))
            self.shapes.update(self.steps[-1].outputs)
            if self.steps[-1].counted:
                break
        self.counted = self.steps[-1].counted
        self.inputs = tuple({name: 0 for s in self.steps for name in s.runner.step.inputs if name not in self.shapes})
        self.statuses = [step.runner.step.status for step in self.steps if step.runner.step.status]
        dtypes = {**dtypes, **{status.name: np.dtype(np.int32) for status in self.statuses}}
        self.nbytes = {name: math.prod(shape) * dtypes[name].itemsize for name, shape in self.shapes.items()}
        self.scratch_bytes = max(step.scratch_bytes for step in self.steps)
        self._dynamic = [s.runner for s in self.steps if isinstance(s, BoundEngine) and s.runner.dynamic]
        self._replays: OrderedDict[tuple[int, ...], _Replay] = OrderedDict()

    @property
    def is_new(self) -> bool:
        """Whether its engines are dynamic, and have yet to run at these shapes."""
        return bool(self._dynamic) and not self._replays

    def launch(self, addresses: Mapping[str, int], scratch: int, stream: Stream) -> None:
        """Queue the steps, as a graph if they have met these addresses before."""
        key = (scratch, *map(addresses.__getitem__, self.inputs), *map(addresses.__getitem__, self.shapes))
        if key not in self._replays:
            # A caller's arrays may never come again, so only the first addresses are captured at once.
            self._replays[key] = _Replay(due=2 if self._replays else 1)
            if len(self._replays) > _GRAPHS_PER_STAGE:
                self._replays.popitem(last=False)
        self._replays.move_to_end(key)
        replay = self._replays[key]
        replay.uses += 1
        if replay.graph and not replay.graph.self_contained and replay.changes != self._changes():
            replay.graph, replay.due, replay.not_before = None, replay.uses + 1, 0.0
        if replay.uses >= replay.due and time.monotonic() >= replay.not_before:
            self.enqueue(addresses, scratch, stream)  # TensorRT defers work to the first run, which is not captured
            replay.graph = capture(stream, lambda: self.enqueue(addresses, scratch, stream))
            replay.changes = self._changes()
            # TensorRT-RTX starts a dynamic shape on generic kernels, and compiles better ones in the background.
            replay.due = 2 * replay.uses + 8 if self._dynamic or not replay.graph else math.inf
            replay.not_before = time.monotonic() + _REFRESH_SECONDS
        elif replay.graph:
            replay.graph.launch()
        else:
            self.enqueue(addresses, scratch, stream)

    def enqueue(self, addresses: Mapping[str, int], scratch: int, stream: Stream) -> None:
        for step in self.steps:
            step.enqueue(addresses, scratch, stream)

    def _changes(self) -> int:
        return sum(engine.changes for engine in self._dynamic)
