"""A TensorRT engine, which is loaded once, and the context in which one call at a time runs it."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import pycuda.driver as pycuda

from trtx import TrtxError, trt
from trtx.ext import EngineStep, KernelStore, explain, is_dynamic, is_rtx, logged_errors, logger, tf32_override
from trtx_cuda import green_loss
from trtx_cuda.driver import Gpu
from trtx_cuda.runtime_cache import RuntimeCache
from trtx_cuda.streams import Stream

Shapes = Mapping[str, tuple[int, ...]]
_SOME_BYTES = 1 << 20


class Engine:
    def __init__(self, step: EngineStep, store: KernelStore, gpu: Gpu, lent: bytes) -> None:
        self.step, self.dynamic = step, is_dynamic(step)
        self._store, self._gpu, self._lent = store, gpu, lent
        self.kernels: RuntimeCache | None = None
        self._config: Any = None
        self.lock = threading.RLock()
        """TensorRT-RTX crashes if two contexts meet a shape at once, so lanes take turns in it. A replay needs none."""
        self.preparing = threading.Lock()
        """Held while batch sizes are prepared aside, in a context that does not take `lock`."""
        self.is_shared = False
        self._runtime = trt.Runtime(logger())
        with logged_errors() as errors, tf32_override():
            self.raw: Any = self._runtime.deserialize_cuda_engine(step.plan)
        if not self.raw:
            raise self._cannot_load(errors)

    @property
    def is_busy(self) -> bool:
        if is_free := self.lock.acquire(blocking=False):
            self.lock.release()
        return not is_free

    def share(self) -> None:
        """Before a further lane uses it. Nothing is then prepared aside, which is proven only beside one lane."""
        with self.preparing:
            self.is_shared = True

    def create_context(self) -> Any:
        """One whose scratch memory is lent to it."""
        with self.lock, logged_errors() as errors, tf32_override():
            if self._config is None:
                self._config = self._configure()
            context = None if self._config is None else self.raw.create_execution_context(self._config)
        if not context:
            raise self._cannot_load(errors)
        return context

    def _configure(self) -> Any:
        lent = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not is_rtx():
            return lent
        config = self.raw.create_runtime_config()
        config.set_execution_context_allocation_strategy(lent)
        old, self.kernels = self.kernels, None  # should renewing fail, the next try opens the stored kernels
        if old:
            self.kernels = old.renewed(config.create_runtime_cache, self._store)
        else:
            self.kernels = RuntimeCache.open(config.create_runtime_cache, self.step.plan, self._store, self._gpu)
            self.kernels.borrow(self._lent)
        return config if config.set_runtime_cache(self.kernels.raw) else None

    def _cannot_load(self, errors: list[str]) -> TrtxError:
        failure = explain(self.step, errors, "TensorRT cannot load the engine")
        return TrtxError(f"{failure} The GPU may be out of memory or unsupported: see nvidia-smi and `trtx doctor`.")

    def forget_shapes(self) -> None:
        """Free what TensorRT keeps for the shapes so far. The engine's contexts must have been closed."""
        self._config = None
        self._config = self._configure()

    def flush(self) -> None:
        if self.kernels:
            self.kernels.flush(self._store)

    def close(self) -> None:
        # The contexts have gone first, and the runtime goes last. Kernels need neither it nor the engine.
        self._config = None
        if self.kernels:
            self.kernels.close(self._gpu)
        self.kernels = self.raw = self._runtime = None


class Context:
    """An engine's context, for work that is ordered on `stream`.

    Once TensorRT-RTX has sized a context's memory for an empty input, it reads astray when that is no longer empty.
    So each set of empty inputs gets a context of its own.
    """

    def __init__(self, engine: Engine, stream: Stream, *, aside: bool = False) -> None:
        """One that is `aside` runs only batch sizes that the only lane avoids meanwhile, and must not hold it up."""
        self.engine, self.step, self._stream, self.is_aside = engine, engine.step, stream, aside
        self.raw = engine.create_context()
        self._profile = self._needed_bytes = 0
        self._shapes: Shapes | None = None
        self._empty: frozenset[str] | None = frozenset()  # None while a spare context takes any shapes
        self._resting: dict[frozenset[str], tuple[Any, int]] = {}
        self.changes = 0
        """How often its shapes have changed."""

    @property
    def lock(self) -> AbstractContextManager[object]:
        return nullcontext() if self.is_aside else self.engine.lock

    def bind(self, profile: int, shapes: Shapes) -> "BoundEngine":
        step, engine = self.step, self.engine
        step.check(profile, shapes)
        inputs, profile = {name: shapes[name] for name in step.inputs}, profile if engine.dynamic else 0
        outputs = None
        with self.lock, logged_errors() as errors:
            try:
                if self.select(profile, inputs, self._stream):
                    outputs = {name: tuple(self.raw.get_tensor_shape(name)) for name in step.outputs}
            except (RuntimeError, ValueError) as error:
                errors.append(str(error))
        if errors or outputs is None or any(-1 in shape for shape in outputs.values()):
            self._shapes = None
            raise TrtxError(explain(step, errors, f"The shapes {inputs} do not fit the engine"))
        if engine.kernels:
            engine.kernels.meet((profile, *inputs.values()))
        scratch_bytes = engine.raw.get_device_memory_size_for_profile_v2(profile)
        if step.sized_by_data and engine.dynamic:  # TensorRT wants some memory even where it says that it needs none
            scratch_bytes = self._needed_bytes or min(scratch_bytes, _SOME_BYTES)
        return BoundEngine(self, profile, inputs, outputs, scratch_bytes)

    def select(self, profile: int, shapes: Shapes, stream: Stream) -> bool:
        """False if TensorRT refuses."""
        if not self.engine.dynamic or (profile, shapes) == (self._profile, self._shapes):
            return True
        self._shapes = None
        self.changes += 1
        if not self._set(profile, shapes, stream):
            return False
        is_idle = self.has_nothing_to_do(tuple(self.raw.get_tensor_shape(name)) for name in self.step.outputs)
        empty = frozenset(name for name, shape in shapes.items() if 0 in shape)
        if not is_idle and self._empty is not None and empty != self._empty:
            other = self._resting.pop(empty, None) or (self.engine.create_context(), 0)
            self._resting[self._empty] = self.raw, self._profile
            (self.raw, self._profile), self._empty = other, empty
            if not self._set(profile, shapes, stream):
                return False
        if self.step.sized_by_data:  # the context also takes this for the least that it may be lent
            self._needed_bytes = 0 if is_idle else self.raw.update_device_memory_size_for_shapes()
        self._shapes = shapes
        return True

    def _set(self, profile: int, shapes: Shapes, stream: Stream) -> bool:
        if profile != self._profile:
            with tf32_override():
                if not self.raw.set_optimization_profile_async(profile, stream.handle):
                    return False
            self._profile = profile
        return all(self.raw.set_input_shape(name, shape) for name, shape in shapes.items())

    def has_nothing_to_do(self, outputs: Iterable[Sequence[int]]) -> bool:
        """Whether the data leaves all outputs empty."""
        return self.step.sized_by_data and all(0 in shape for shape in outputs)

    @contextmanager
    def spare(self) -> Iterator[Any]:
        """Run on a new context for a while."""
        kept = self.raw, self._profile, self._empty
        self.raw = self.engine.create_context()
        self._profile, self._shapes, self._empty = 0, None, None
        try:
            yield self.raw
        finally:
            (self.raw, self._profile, self._empty), self._shapes = kept, None

    def close(self) -> None:
        with self.engine.lock:
            self.raw, self._resting = None, {}


@dataclass(frozen=True)
class BoundEngine:
    """An engine at one set of input shapes."""

    runner: Context
    profile: int
    inputs: Shapes
    outputs: Shapes
    scratch_bytes: int

    def enqueue(self, addresses: Mapping[str, int], scratch: int, count: int, stream: Stream) -> None:
        step = self.runner.step
        if self.runner.has_nothing_to_do(self.outputs.values()):
            if step.status:
                pycuda.memset_d32_async(addresses[step.status.name], 0, 1, stream.raw)
            return
        bindings = [*self.inputs, *self.outputs, *([step.status.name] if step.status else [])]
        with self.runner.lock, logged_errors() as errors, green_loss.counted(stream):
            ready, context = self.runner.select(self.profile, self.inputs, stream), self.runner.raw
            ready = ready and all(context.set_tensor_address(name, addresses[name]) for name in bindings)
            if self.scratch_bytes:
                context.set_device_memory(scratch, self.scratch_bytes)
            # TensorRT's own would be streams of the primary context, and would draw that into a green capture.
            if helpers := self.runner.engine.raw.num_aux_streams:
                context.set_aux_streams(stream.helpers(helpers))
            execute = partial(context.execute_async_v3, stream.handle)
            if not ready or not stream.gpu.engine_gate.queue(execute, compiles=self.runner.is_aside):
                raise TrtxError(explain(step, errors, "TensorRT cannot run the engine"))
