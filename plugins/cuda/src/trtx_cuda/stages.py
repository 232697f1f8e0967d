"""The stages that a lane has met, with the contexts, buffers and graphs that they run on."""

import math
from collections import OrderedDict
from collections.abc import Mapping

from trtx_cuda.batches import Batches
from trtx_cuda.call import Call
from trtx_cuda.control import ControlRunner
from trtx_cuda.engine import Context, Shapes
from trtx_cuda.loaded import Loaded
from trtx_cuda.memory import Buffers
from trtx_cuda.placement import Layout, Placement
from trtx_cuda.shape_memory import Account
from trtx_cuda.stage import Runner, Stage
from trtx_cuda.streams import Stream

_STAGES = 512
_PLACEMENTS_PER_STAGE = 8
# A shape whose tensors move loses its CUDA graph. Above this size, copying a tensor costs more than capturing again.
_UNMOVED_BYTES = 32 << 20

Placements = OrderedDict[tuple[int | None, ...], Placement]


class Stages:
    """Keeps those that were used last."""

    def __init__(self, loaded: Loaded, stream: Stream, account: Account, controls: Mapping[int, ControlRunner]) -> None:
        self._controls = controls
        self._loaded, self._stream, self._account = loaded, stream, account
        self.buffers = Buffers(loaded.gpu, kept_bytes=_UNMOVED_BYTES)
        self._contexts: dict[int, Context | Batches] = {}
        self._stages: OrderedDict[object, tuple[Stage, Placements]] = OrderedDict()

    def runner(self, index: int) -> Runner:
        if index in self._controls:
            return self._controls[index]
        if index in self._loaded.kernels:
            return self._loaded.kernels[index]
        if index not in self._contexts:
            engine = self._loaded.engines[index]
            with engine.preparing:
                context = Context(engine, self._stream)
                pads = engine.step.may_pad and engine.dynamic and engine.kernels and not engine.is_shared
                self._contexts[index] = Batches(self._loaded, context, self.buffers, self._account) if pads else context
        return self._contexts[index]

    def at(self, start: int, call: Call) -> tuple[Stage, Placements]:
        """The stage that begins with this step, at the call's shapes."""
        end, sizes = self._loaded.stretches[start]
        key = start, call.profile, sizes(call.shapes)
        found = self._stages.get(key)
        if found and not (found[0].padded and any(one.runner.is_ready(one.batch) for one in found[0].padded)):
            self._stages.move_to_end(key)
            return found
        runners = [self.runner(index) for index in range(start, end)]
        found = self._stages[key] = Stage(self._loaded, start, runners, call.profile, call.shapes), OrderedDict()
        if len(self._stages) > _STAGES:
            self._stages.popitem(last=False)
        return found

    def whole(self, profile: int, shapes: Shapes) -> Stage | None:
        """All of the program as one stage, unless it needs the host at these shapes."""
        count = len(self._loaded.program.steps)
        if len(self._loaded.stretches) < count:
            return None
        stage = Stage(self._loaded, 0, [self.runner(index) for index in range(count)], profile, shapes)
        return None if stage.needs_host else stage

    def place(self, stage: Stage, placements: Placements, call: Call) -> Placement:
        """The stage around the addresses that the call has so far."""
        key = tuple(map(call.addresses.get, stage.edge))
        placement = placements.get(key)
        if placement is None or placement.drops != self.buffers.drops:
            if stage.start:  # a block that this stage outgrows may hold a tensor that an earlier one left
                call.owners[stage] = self.buffers.blocks
            layout = Layout.plan(self._loaded, stage, call, self.buffers)
            if placement is None or placement.layout != layout:
                # A caller's arrays may never come again, nor may the sizes from data. Others are captured at once.
                due = math.inf if stage.padded else 2 if placements or call.has_counts else 1
                placement = placements[key] = Placement(stage, layout, due=1 if stage.controls else due)
                if len(placements) > _PLACEMENTS_PER_STAGE:
                    placements.popitem(last=False)
            placement.drops = self.buffers.drops
        placements.move_to_end(key)
        return placement

    def forget(self, index: int) -> None:
        """Drop the stages that hold this step, so that it is bound anew."""
        for key in [key for key, (stage, _) in self._stages.items() if stage.start <= index < stage.end]:
            del self._stages[key]

    def wait_for_batches(self) -> None:
        for context in self._contexts.values():
            if isinstance(context, Batches):
                context.wait()

    def forget_shapes(self) -> None:
        """Drop the graphs, and the contexts that hold memory for each shape."""
        self._stages.clear()
        for index in [index for index in self._contexts if self._loaded.engines[index].dynamic]:
            self._contexts.pop(index).close()

    def close(self) -> None:
        self._stages.clear()
        while self._contexts:
            self._contexts.popitem()[1].close()
        self.buffers.clear()
