"""Runs one op as its CUDA kernel."""

import hashlib
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pycuda.driver as pycuda

from trtx import Array, TensorType, TrtxError, UpTo
from trtx.ext import Buffer, Catalog, KernelCall, KernelStep, KernelStore, Launch, Program, Scratch, accepted, blaming
from trtx_cuda.driver import Gpu
from trtx_cuda.engine import Shapes
from trtx_cuda.memory import ALIGNMENT, Block, aligned, upload_constant
from trtx_cuda.nvrtc import PRELUDE, compile_source
from trtx_cuda.streams import Stream

_DEFAULT_SHARED_BYTES = 48 << 10
_COUNT = object()


class KernelRunner:
    """An op's compiled functions and tables, which are loaded once."""

    def __init__(self, step: KernelStep, program: Program, registry: Catalog, store: KernelStore, gpu: Gpu) -> None:
        self.step = step
        self._program, self._registry, self._store, self._gpu = program, registry, store, gpu
        self._converter, self._kernel = registry.converters[step.op.type], registry.kernels[step.op.type]
        self._attrs = self._converter.schema.attributes(step.op)
        self._functions: dict[str, Any] = {}
        self._tables: dict[bytes, Block] = {}
        self._shared_bytes: dict[str, int] = {}
        self._lock = threading.Lock()  # lanes bind at once, and none may replace what another has loaded
        self.room: dict[int, int] = {}
        """By the number of its count, what a size with no bound has grown to."""

    def bind(self, profile: int, shapes: Shapes) -> "BoundKernel":
        op, kernel, dtypes = self.step.op, self._kernel, self._program.dtypes

        def type_of(name: str) -> TensorType:
            return TensorType(dtypes[name], shapes[name], self._program.constants.get(name))

        def buffer(name: str, shape: Sequence[int]) -> Buffer:
            return Buffer(name, dtypes[name], tuple(map(int, shape)))

        with self._lock, blaming(op):
            types = self._registry.kernel_types(op, type_of)
            bounds = {name: tuple(map(self._grown, type_.shape)) for name, type_ in types.items()}
            outputs = {name: buffer(name, shape) for name, shape in bounds.items()}
            slots = {slot: [outputs[n] for n in names] for slot, names in op.outputs.items() if names[0] in outputs}
            status = Buffer(self.step.status.name, np.dtype(np.int32), (1,)) if self.step.status else None
            call = KernelCall(slots, Scratch(ALIGNMENT), self._gpu.multiprocessors, status)
            buffers = self._converter.schema.arguments(op, lambda name: buffer(name, shapes[name]))
            launches = kernel.launches(call, *buffers, **accepted(kernel.launches, self._attrs))
            launches = [launch for launch in launches if all(launch.grid)]
            self._load(sorted({launch.function for launch in launches} - self._functions.keys()))
            counted = {name: shape for name, shape in bounds.items() if any(isinstance(n, UpTo) for n in shape)}
            offsets: dict[Scratch, object] = {call.count: _COUNT} if counted else {}
            size = 0
            for scratch in (arg for launch in launches for arg in launch.args if isinstance(arg, Scratch)):
                if scratch not in offsets:
                    offsets[scratch], size = size, size + aligned(scratch.nbytes)
            prepared = [self._prepare(launch, offsets) for launch in launches]
        results = {name: one.shape for name, one in outputs.items()}
        if not counted:
            self.step.check(profile, results)
        return BoundKernel(self, results, size, counted, prepared)

    def _grown(self, size: int) -> int:
        if isinstance(size, UpTo) and size.grows:
            return UpTo(max(size, self.room.get(size.count, 0)), count=size.count, grows=True)
        return size

    def _prepare(self, launch: Launch, offsets: Mapping[Scratch, object]) -> "_Prepared":
        function, args = self._functions[launch.function], list[Any]()
        if launch.shared > self._shared_bytes.get(launch.function, _DEFAULT_SHARED_BYTES // 2):
            function.set_attribute(pycuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
            self._shared_bytes[launch.function] = launch.shared
        for arg in launch.args:
            if isinstance(arg, np.ndarray):
                args.append(np.uint64(self._table(arg)))
            elif isinstance(arg, Buffer | Scratch):
                args.append(arg.name if isinstance(arg, Buffer) else offsets[arg])
            elif arg is None or isinstance(arg, np.generic):
                args.append(np.uint64(0) if arg is None else arg)
            else:
                raise TrtxError(f"its kernel is given {arg!r}: pass a number with its type, as in np.int32(3)")
        grid, block = ((*map(int, sizes), 1, 1)[:3] for sizes in (launch.grid, launch.block))
        return _Prepared(function, grid, block, int(launch.shared), args)

    def _table(self, array: Array) -> int:
        data = array.tobytes()
        if data not in self._tables:
            self._tables[data] = upload_constant(self._gpu, array)
        return self._tables[data].address

    def _load(self, functions: list[str]) -> None:
        if not functions:
            return
        name = hashlib.sha256(json.dumps([PRELUDE, self._kernel.source, functions]).encode()).hexdigest()
        if stored := self._store.get(name):
            line, _, cubin = stored.partition(b"\n")
            symbols = json.loads(line)
        else:
            cubin, symbols = compile_source(self._kernel.source, functions, self._gpu.capability)
            self._store.put(name, json.dumps(symbols).encode() + b"\n" + cubin)
        module = pycuda.module_from_buffer(cubin)
        self._functions.update(zip(functions, map(module.get_function, symbols), strict=True))

    def close(self) -> None:
        self._functions.clear()
        self._tables.clear()


@dataclass(frozen=True)
class _Prepared:
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    args: list[Any]
    """A tensor's name, an offset into the scratch memory, `_COUNT`, or a NumPy scalar."""


@dataclass(frozen=True)
class BoundKernel:
    """A kernel at one set of input shapes. The shape of a `counted` output has bounds, which are `UpTo`s."""

    runner: KernelRunner
    outputs: Shapes
    scratch_bytes: int
    counted: Shapes
    launches: list[_Prepared]

    @property
    def bounds(self) -> list[UpTo]:
        return [size for shape in self.counted.values() for size in shape if isinstance(size, UpTo)]

    def true_shapes(self, counts: Sequence[int]) -> Shapes | None:
        """Those of the counted outputs. None if they have outgrown their room, which is larger when bound anew."""
        for bound in self.bounds:
            if (count := counts[bound.count]) < 0 or (count > bound and not bound.grows):
                raise TrtxError(f"The kernel of {self.runner.step.op} reports a size of {count}, of at most {bound}.")
        if grown := {one.count: counts[one.count] * 5 // 4 for one in self.bounds if counts[one.count] > one}:
            self.runner.room.update(grown)
            return None
        return {
            name: tuple(counts[size.count] if isinstance(size, UpTo) else size for size in shape)
            for name, shape in self.counted.items()
        }

    def enqueue(self, addresses: Mapping[str, int], scratch: int, count: int, stream: Stream) -> None:
        def value(arg: Any) -> np.generic:
            if isinstance(arg, np.generic):
                return arg
            return np.uint64(count if arg is _COUNT else addresses[arg] if isinstance(arg, str) else scratch + arg)

        if self.counted and not self.launches:
            pycuda.memset_d32_async(count, 0, ALIGNMENT // 4, stream.raw)
        for launch in self.launches:
            values = map(value, launch.args)
            launch.function(*values, grid=launch.grid, block=launch.block, shared=launch.shared, stream=stream.raw)
