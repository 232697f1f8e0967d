"""A program on a GPU: its engines, kernels, memory and stream, and one pass through its steps."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any, cast

import numpy as np
import pycuda.driver as pycuda

from trtx import Array, TrtxError
from trtx.ext import (
    EngineStep,
    HostStep,
    KernelStep,
    KernelStore,
    Program,
    Registry,
    evaluate,
    raise_faults,
    show_shape,
)
from trtx_cuda.arrays import DeviceArray
from trtx_cuda.driver import Gpu, Stream
from trtx_cuda.engine import Engine
from trtx_cuda.kernel import KernelRunner, upload_constant
from trtx_cuda.memory import ALIGNMENT, Block, Buffers, Pool
from trtx_cuda.shape_memory import ShapeMemory
from trtx_cuda.stage import Stage
from trtx_cuda.transfer import Transfers

_STAGES = 512
# A shape whose tensors move loses its CUDA graph. Beside the copy of a larger tensor than this, that costs little.
_UNMOVED_BYTES = 32 << 20
_INT32 = np.dtype(np.int32)


class Call:
    """Where the tensors of one call are. One may be on both sides."""

    def __init__(self, profile: int, targets: Mapping[str, DeviceArray], *, on_gpu: bool) -> None:
        self.profile, self.targets, self.on_gpu = profile, targets, on_gpu
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.addresses: dict[str, int] = {}
        self.arrays: dict[str, Array] = {}
        self.owners: dict[str, object] = {}
        self.scratch = 0
        self.uploaded = False
        self.work: list[Stage | HostStep] = []


class Session:
    """Every method needs the GPU to be current."""

    def __init__(self, gpu: Gpu, program: Program, registry: Registry) -> None:
        self.gpu, self.program, self._registry = gpu, program, registry
        self.stream = Stream()
        self.transfers = Transfers(gpu, self.stream)
        self.buffers = Buffers(gpu, kept_bytes=_UNMOVED_BYTES)
        self.scratch = Buffers(gpu)
        self.runners: dict[int, Engine | KernelRunner] = {}
        self.constants: dict[str, Block] = {}
        self._pool = Pool(gpu)
        self._stages: OrderedDict[object, Stage] = OrderedDict()
        self._shape_memory = ShapeMemory()
        self._runs = _device_runs(program)

    def load(self, store: KernelStore) -> None:
        for index, step in enumerate(self.program.steps):
            if isinstance(step, EngineStep):
                self.runners[index] = Engine(step, store, self.gpu, self.stream)
            elif isinstance(step, KernelStep):
                self.runners[index] = KernelRunner(step, self.program, self._registry, store, self.gpu)
                for name in (self.program.constants.keys() & step.inputs) - self.constants.keys():
                    value = self.program.constants[name].astype(self.program.dtypes[name])
                    self.constants[name] = upload_constant(self.gpu, value)

    def begin(self, call: Call, inputs: Mapping[str, Any]) -> None:
        for name, value in self.program.constants.items():
            call.arrays[name], call.shapes[name] = value, value.shape
        call.addresses.update({name: block.address for name, block in self.constants.items()})
        for name, array in inputs.items():
            call.shapes[name] = array.shape
            if not isinstance(array, DeviceArray):
                call.arrays[name] = array
            elif array.address % ALIGNMENT or not array.address:
                call.addresses[name] = self.buffers.reserve(name, array.nbytes).address
                if array.nbytes:
                    pycuda.memcpy_dtod_async(call.addresses[name], array.address, array.nbytes, self.stream.raw)
            else:
                call.addresses[name] = array.address

    def execute(self, call: Call) -> None:
        if self._shape_memory.full:
            self._forget_shapes()
        index, steps, counted = 0, self.program.steps, False
        while index < len(steps):
            step = steps[index]
            work = step if isinstance(step, HostStep) else self._stage(index, call)
            call.work.append(work)
            is_new = isinstance(work, Stage) and work.is_new
            with self._shape_memory.new_shape(counted=counted) if is_new else nullcontext():
                self.perform(work, call, Stage.launch)
            counted |= is_new
            index += len(work.steps) if isinstance(work, Stage) else 1

    def _forget_shapes(self) -> None:
        self.stream.raw.synchronize()
        self._stages.clear()
        for engine in self._engines:
            engine.forget_shapes()
        self._shape_memory.clear()

    @property
    def _engines(self) -> list[Engine]:
        return [runner for runner in self.runners.values() if isinstance(runner, Engine)]

    def perform(self, work: Stage | HostStep, call: Call, launch: Callable[..., None]) -> None:
        if isinstance(work, HostStep):
            missing = [name for name in work.inputs if name not in call.arrays]
            call.arrays.update({name: self.download(call, name) for name in missing})
            self.stream.raw.synchronize()
            results = evaluate(self._registry.converters[work.op.type], work.op, call.arrays.__getitem__)
            for name, value in results.items():
                call.arrays[name], call.shapes[name] = value, value.shape
            return
        for name in work.inputs:
            if name not in call.addresses:
                self.upload(call, name)
        for name, nbytes in work.nbytes.items():
            call.addresses[name] = self._place(call, name, nbytes, work)
        call.shapes.update(work.shapes)
        call.scratch = self.scratch.reserve("all stages", work.scratch_bytes).address
        launch(work, call.addresses, call.scratch, self.stream)
        if work.statuses:
            words = [self.transfers.download(call.addresses[status.name], (), _INT32) for status in work.statuses]
            self.stream.raw.synchronize()
            raise_faults(zip(work.statuses, map(int, words), strict=True))
        if work.counted:
            self._apply_count(work, call)

    def _apply_count(self, stage: Stage, call: Call) -> None:
        count = self.transfers.download(call.scratch, (), _INT32)
        self.stream.raw.synchronize()
        for name in stage.counted:
            bound, *rest = stage.shapes[name]
            if not 0 <= count <= bound:
                raise TrtxError(f"The kernel that writes {name!r} reports {count} rows of at most {bound}.")
            call.shapes[name] = (int(count), *rest)
        if not count:
            op = cast(KernelStep, stage.steps[-1].runner.step).op
            for slot, value in self._registry.kernels[op.type].if_empty.items():
                for name in op.outputs.get(slot, ()):
                    call.arrays[name], call.shapes[name] = value.astype(self.program.dtypes[name]), value.shape
                    del call.addresses[name]
                    call.owners.pop(name, None)

    def upload(self, call: Call, name: str) -> None:
        array = np.asarray(call.arrays[name], self.dtype(call, name), order="C")
        call.addresses[name], call.uploaded = self.buffers.reserve(name, array.nbytes).address, True
        self.transfers.upload(name, array, call.addresses[name])

    def download(self, call: Call, name: str) -> Array:
        return self.transfers.download(call.addresses[name], call.shapes[name], self.program.dtypes[name])

    def dtype(self, call: Call, name: str) -> np.dtype[Any]:
        return self.program.dtypes[name] if name in self.program.dtypes else call.arrays[name].dtype

    def on_gpu(self, call: Call, name: str, stream: int | None) -> DeviceArray:
        """An output in the caller's array, or else in memory that passes to the caller."""
        shape, dtype = call.shapes[name], self.dtype(call, name)
        if name in call.owners:
            return DeviceArray(self.gpu, call.addresses[name], shape, dtype, call.owners[name], stream)
        if name not in call.addresses:
            self.upload(call, name)
        if (result := call.targets.get(name)) is None:
            lease = self._pool.lease(int(np.prod(shape)) * dtype.itemsize)
            result = DeviceArray(self.gpu, lease.block.address, shape, dtype, lease, stream)
        check_target(name, result, shape, dtype)
        if result.address != call.addresses[name]:
            result.copy_from(call.addresses[name], self.stream)
        return result

    def _place(self, call: Call, name: str, nbytes: int, stage: Stage) -> int:
        if (target := call.targets.get(name)) is not None:
            if name not in stage.counted:
                check_target(name, target, stage.shapes[name], self.program.dtypes[name])
                # The array may overlap an input, which must outlast a failed check.
                checked = any(getattr(step, "status", None) for step in self.program.steps)
                free = not checked and target.address not in call.addresses.values()
                if nbytes and free and not target.address % ALIGNMENT:
                    return target.address
        elif call.on_gpu and name in self.program.outputs:
            lease = call.owners[name] = self._pool.lease(nbytes)
            return lease.block.address
        return self.buffers.reserve(name, nbytes).address

    def _stage(self, index: int, call: Call) -> Stage:
        end, reads = self._runs[index]
        key = (index, call.profile, *map(call.shapes.__getitem__, reads))
        if key in self._stages:
            self._stages.move_to_end(key)
        else:
            runners = [self.runners[at] for at in range(index, end)]
            self._stages[key] = Stage(runners, call.profile, call.shapes, self.program.dtypes)
            if len(self._stages) > _STAGES:
                self._stages.popitem(last=False)
        return self._stages[key]

    def flush(self) -> None:
        for engine in self._engines:
            engine.flush()

    def close(self) -> None:
        with suppress(pycuda.Error):
            self.stream.raw.synchronize()
        self._stages.clear()
        for holder in (*self.runners.values(), self.transfers, self._pool):
            holder.close()
        self.runners.clear()
        self.constants.clear()
        self.buffers.clear()
        self.scratch.clear()
        self.stream.close()


def check_target(name: str, target: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if (target.shape, target.dtype) != (shape, dtype):
        raise TrtxError(
            f"Output {name!r} is {dtype.name} {show_shape(shape)}, but the array given for it in out= is "
            f"{target.dtype.name} {show_shape(target.shape)}."
        )


def _device_runs(program: Program) -> dict[int, tuple[int, tuple[str, ...]]]:
    """For each step on the device: where the next host op is, and what the steps up to there read from before."""
    runs, end, reads = {}, len(program.steps), set[str]()
    for index, step in reversed(list(enumerate(program.steps))):
        if isinstance(step, HostStep):
            end, reads = index, set()
        else:
            reads = (reads - set(step.outputs)) | set(step.inputs)
            runs[index] = (end, tuple(reads))
    return runs
