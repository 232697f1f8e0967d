"""Runs a fused region as its generated kernels."""

import threading
from collections.abc import Mapping
from copy import copy

import numpy as np
import pycuda.driver as pycuda

from trtx import TrtxError, Unsupported
from trtx.ext import BoundFusion, FusedStep, Fuser
from trtx.tooling import UnexpectedShape, show_shape
from trtx_cuda.engine import Shapes
from trtx_cuda.memory import upload_constant
from trtx_cuda.modules import Launches, Modules, takes_turns
from trtx_cuda.streams import Stream


class FusedRunner:
    """A region's weights, which are loaded once. `modules` has all of its kernels."""

    def __init__(self, step: FusedStep, fuser: Fuser, modules: Modules) -> None:
        self.step, self._fuser, self.modules = step, fuser, modules
        self.weights = upload_constant(modules.gpu, step.weights)
        self._lock = threading.Lock()  # a fuser need not expect several lanes to bind one plan at once

    def bind(self, profile: int, shapes: Shapes) -> "BoundFused":
        step = self.step
        inputs = {name: shapes[name] for name in step.inputs}
        try:
            with self._lock:
                bound = self._fuser.bind(step.plan, inputs)
        except (Unsupported, ValueError) as error:
            given = ", ".join(f"{name} at {show_shape(shape)}" for name, shape in inputs.items())
            message = f"{step} cannot take {given}: {str(error).rstrip('.')}."
            raise (UnexpectedShape if isinstance(error, Unsupported) else TrtxError)(message) from error
        if strange := [launch for launch in bound.launches if launch.source not in self.modules]:
            raise TrtxError(f"{step} launches a kernel that its fuser did not list: {strange[0].title}.")
        return BoundFused(self, bound)

    def close(self) -> None:
        del self.weights


class BoundFused:
    """A region at one set of input shapes."""

    behind_fused = False
    """Whether the last thing that its stage queues before it is a fused kernel."""

    def __init__(self, runner: FusedRunner, bound: BoundFusion) -> None:
        self.runner, self.scratch_bytes = runner, int(bound.scratch_bytes)
        self.outputs = {name: tuple(map(int, bound.outputs[name])) for name in runner.step.outputs}
        kept = [launch for launch in bound.launches if all(launch.grid)]
        self.labels = [(launch.title, launch.ops) for launch in kept]
        self.launches = Launches(runner.modules, kept)
        self._clears_status = 0 < len(kept) == len(bound.launches)
        self._kept, self.takes_turns = kept, len(kept) == 1 and takes_turns(kept[0])

    def looping(self, plan: np.void) -> "BoundFused":
        """The same, as the whole body of the loop that has this plan."""
        looping = copy(self)
        looping.launches = Launches(self.runner.modules, self._kept, plan)
        return looping

    def enqueue(self, addresses: Mapping[str, int], scratch: int, count: int, stream: Stream) -> None:
        status = addresses[self.runner.step.status.name]
        owned = {"weights": self.runner.weights.address, "scratch": scratch, "status": status}
        if not self._clears_status:
            pycuda.memset_d32_async(status, 0, 1, stream.raw)
        self.launches.point_at([(owned if own else addresses)[name] for name, own in self.launches.bases])
        self.launches.enqueue(stream, range(len(self.labels)), behind_fused=self.behind_fused and self._clears_status)
