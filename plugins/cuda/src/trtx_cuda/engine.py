"""Runs one TensorRT engine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from trtx import TrtxError, trt
from trtx.ext import EngineStep, KernelStore, explain, is_dynamic, is_rtx, logged_errors, logger
from trtx_cuda.driver import Gpu, Stream
from trtx_cuda.runtime_cache import RuntimeCache

Shapes = Mapping[str, tuple[int, ...]]


class Engine:
    """An engine and its one context, whose scratch memory is lent to it."""

    def __init__(self, step: EngineStep, store: KernelStore, gpu: Gpu, stream: Stream) -> None:
        self.step, self.dynamic = step, is_dynamic(step)
        self._store, self._gpu, self._stream = store, gpu, stream
        self._kernels: RuntimeCache | None = None
        self._profile = 0
        self._shapes: Shapes | None = None
        self.changes = 0
        """How often the context's shapes have changed."""
        self._runtime = trt.Runtime(logger())
        self.raw: Any = None
        self._load()

    def _load(self) -> None:
        with logged_errors() as errors:
            self.raw = self.raw or self._runtime.deserialize_cuda_engine(self.step.plan)
            self.context = self.raw and self._create_context()
        if not self.context:
            failure = explain(self.step, errors, "TensorRT cannot load the engine")
            raise TrtxError(f"{failure} The GPU may be out of memory or unsupported: see nvidia-smi and `trtx doctor`.")

    def _create_context(self) -> Any:
        lent = self._config = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not is_rtx():
            return self.raw.create_execution_context(lent)
        self._config = self.raw.create_runtime_config()
        self._config.set_execution_context_allocation_strategy(lent)
        create = self._config.create_runtime_cache
        old, self._kernels = self._kernels, None  # should renewing fail, the next try opens the stored kernels
        if old:
            self._kernels = old.renewed(create, self._store)
        else:
            self._kernels = RuntimeCache.open(create, self.step.plan, self._store, self._gpu)
        self._config.set_runtime_cache(self._kernels.raw)
        return self.raw.create_execution_context(self._config)

    def forget_shapes(self) -> None:
        """Free what TensorRT keeps for the shapes so far. Graphs that were captured from this engine are then void."""
        if self.dynamic:
            self.context, self._profile, self._shapes = None, 0, None
            self._load()

    def bind(self, profile: int, shapes: Shapes) -> "BoundEngine":
        self.step.check(profile, shapes)
        inputs, profile = {name: shapes[name] for name in self.step.inputs}, profile if self.dynamic else 0
        with logged_errors() as errors:
            try:
                self.select(profile, inputs)
                outputs = {name: tuple(self.context.get_tensor_shape(name)) for name in self.step.outputs}
                if self.step.status:
                    outputs[self.step.status.name] = (1,)
            except (RuntimeError, ValueError) as error:
                errors.append(str(error))
        if errors or any(-1 in shape for shape in outputs.values()):
            self._shapes = None
            raise TrtxError(explain(self.step, errors, f"The shapes {inputs} do not fit the engine"))
        if self._kernels:
            self._kernels.meet((profile, *inputs.values()))
        return BoundEngine(self, profile, inputs, outputs, self.raw.get_device_memory_size_for_profile_v2(profile))

    def select(self, profile: int, shapes: Shapes) -> None:
        if not self.dynamic or (profile, shapes) == (self._profile, self._shapes):
            return
        self._shapes = None
        self.changes += 1
        if profile != self._profile:
            self.context.set_optimization_profile_async(profile, self._stream.handle)
            self._profile = profile
        for name, shape in shapes.items():
            self.context.set_input_shape(name, shape)
        self._shapes = shapes

    @contextmanager
    def spare_context(self) -> Iterator[Any]:
        """Run on a new context for a while."""
        kept = self.context, self._profile
        self.context = self.raw.create_execution_context(self._config)
        self._profile, self._shapes = 0, None
        try:
            yield self.context
        finally:
            (self.context, self._profile), self._shapes = kept, None

    def flush(self) -> None:
        if self._kernels:
            self._kernels.flush(self._store)

    def close(self) -> None:
        # The context goes first, and the runtime last. Kernels need neither it nor the engine.
        self.context = self._config = None
        if self._kernels:
            self._kernels.close(self._gpu)
        self._kernels = self.raw = self._runtime = None


@dataclass(frozen=True)
class BoundEngine:
    """An engine at one set of input shapes."""

    runner: Engine
    profile: int
    inputs: Shapes
    outputs: Shapes
    scratch_bytes: int
    counted: tuple[str, ...] = ()

    def enqueue(self, addresses: Mapping[str, int], scratch: int, stream: Stream) -> None:
        context = self.runner.context
        with logged_errors() as errors:
            self.runner.select(self.profile, self.inputs)
            for name in (*self.inputs, *self.outputs):
                context.set_tensor_address(name, addresses[name])
            if self.scratch_bytes:
                context.set_device_memory(scratch, self.scratch_bytes)
            if not context.execute_async_v3(stream.handle):
                raise TrtxError(explain(self.runner.step, errors, "TensorRT cannot run the engine"))
