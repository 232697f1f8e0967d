"""The device as the core sees it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import Any

from trtx import Array, TrtxError
from trtx.ext import Catalog, KernelStore, Program
from trtx_cuda import forking, green_loss, timing
from trtx_cuda.arrays import DeviceArray
from trtx_cuda.call import Call
from trtx_cuda.driver import Gpu, gpu
from trtx_cuda.foreign import adopt
from trtx_cuda.lane import Lane
from trtx_cuda.lanes import Lanes
from trtx_cuda.loaded import Loaded
from trtx_cuda.placement import always_captured
from trtx_cuda.shape_memory import BUDGET, Account
from trtx_cuda.stopwatch import CudaStopwatch

_SPECIALISING_SECONDS, _GLANCE_SECONDS = 8, 0.1


class CudaDevice:
    name = "cuda"
    simulated = False
    has_tensor_cores = True

    def __init__(self, index: int) -> None:
        self._gpu = gpu(index)
        self.description = self._gpu.description

    def activate(self) -> Gpu:
        return self._gpu

    def adopt(self, array: Any, stream: Any) -> DeviceArray | None:
        return adopt(self._gpu, array, stream)

    def stopwatch(
        self, quiet: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> AbstractContextManager[CudaStopwatch]:
        return closing(CudaStopwatch(self._gpu, quiet))

    def load(self, program: Program, registry: Catalog, store: KernelStore) -> "CudaExecutable":
        return CudaExecutable(self._gpu, program, registry, store)


class CudaExecutable:
    """A loaded program, and the lanes on which its calls run."""

    overlaps = True

    def __init__(self, gpu: Gpu, program: Program, registry: Catalog, store: KernelStore, lent: bytes = b"") -> None:
        """`lent` are kernels that TensorRT has compiled for another engine."""
        self._gpu, self._store = gpu, store
        self._last: tuple[Mapping[str, Array], int] | None = None
        self._must_forget = False
        with gpu:
            self._account = BUDGET.open(self._forget_shapes)
            self._loaded = Loaded(gpu, program, registry)
            self._lanes = Lanes(self._loaded, self._account)
            # Also at exit, while CUDA is still there.
            self._finalizer = gpu.finalize(self, _release, self._loaded, self._lanes, self._account)
            try:
                self._loaded.load(store, lent)
                self._lanes.first.make_contexts()
                self._loaded.flush()
            except BaseException:
                self._finalizer()
                raise

    @property
    def overflowed(self) -> bool:
        return self._loaded.overflowed.is_set()

    def run(self, inputs: Mapping[str, Any], profile: int, *, stream: Any, out: Mapping[str, Any]) -> dict[str, Any]:
        with self._gpu:
            call = Call(self._loaded, inputs, profile, stream, out)
            if BUDGET.exceeded:
                self._keep_to_budget()
            self._last = None
            results = self._lanes.run(call)
            if not call.gpu_outputs and not call.gpu_inputs:
                self._last = inputs, profile
            return results

    def settle(self) -> None:
        if any(lane.backlog.calls for lane in self._lanes.all):
            with self._gpu:
                self._lanes.settle(self._lanes.all, wait=True)

    def _keep_to_budget(self) -> None:
        BUDGET.settle()
        if self._must_forget:
            with self._lanes.alone():
                if self._must_forget and BUDGET.exceeded:
                    self._forget()
                self._must_forget = False
            BUDGET.review()

    def _forget_shapes(self) -> bool:
        """From any model's thread. One whose calls overlap may never be idle, so its next call waits to do it."""
        self._must_forget = True
        return self._lanes.if_idle(self._forget)

    def _forget(self) -> None:
        if self._finalizer.alive:
            with self._gpu:
                self._lanes.wait_for_threads()
                for lane in self._lanes.all:
                    lane.forget_shapes()
                self._loaded.forget_shapes()
        self._account.clear()
        self._must_forget = False

    @contextmanager
    def _alone(self) -> Iterator[Lane]:
        with self._gpu, self._lanes.alone() as lane:
            yield lane

    @contextmanager
    def _for_timing(self) -> Iterator[Lane]:
        with self._alone() as lane, always_captured():
            self._prepare_batch(lane)
            yield lane

    def flush(self) -> None:
        if self._finalizer.alive and not forking.inherited:
            with self._alone():
                self._loaded.flush()

    def close(self) -> None:
        if not forking.inherited:
            with self._lanes.alone():
                self._last = None
                self._finalizer()

    def device_seconds(self, repeats: int) -> list[float]:
        with self._for_timing() as lane:
            return timing.device_seconds(lane, self._last_call(), repeats)

    def attribute(self, repeats: int) -> list[tuple[str, tuple[str, ...], float]]:
        with self._for_timing() as lane:
            return timing.attribute(lane, self._last_call(), repeats)

    def prepare_batch(self) -> None:
        with self._alone() as lane:
            self._prepare_batch(lane)

    def _prepare_batch(self, lane: Lane) -> None:
        while self._last and any(step.may_pad for step in self._loaded.program.engines):
            self._lanes.wait_for_threads()
            lane.run(call := self._last_call())
            if not call.padded:
                return

    def specialise(self) -> None:
        if self._specialises:
            with self._for_timing() as lane:
                timing.capture_anew(lane, self._last_call)
                _wait_for_kernels()
                timing.capture_anew(lane, self._last_call)

    def warm(self, at_once: int) -> None:
        """A context that meets a shape while another's kernels for it are being compiled is slow to get them."""
        if self._loaded.all_engines and not green_loss.may_capture_ahead():
            return
        with self._alone() as first:
            has_kernels = self._specialises
            timing.capture_anew(first, self._last_call)  # a replay would not ask TensorRT for the shape's kernels
            for lane in self._lanes.made(at_once):
                lane.run(self._last_call())
                if has_kernels := has_kernels and _wait_for_kernels():
                    for placement in timing.capture_anew(lane, self._last_call):
                        placement.rest()

    @property
    def _specialises(self) -> bool:
        return any(engine.dynamic and engine.kernels for engine in self._loaded.all_engines)

    def load_similar(self, program: Program) -> "CudaExecutable":
        with self._alone():
            known = {step.plan for step in self._loaded.program.engines}
            is_known = known.issuperset(step.plan for step in program.engines)
            self._loaded.flush()
            caches = [one.kernels for one in self._loaded.all_engines if one.kernels and not is_known]
            lent = max((cache.serialized() for cache in caches), key=len, default=b"")
        return CudaExecutable(self._gpu, program, self._loaded.registry, _Unchanged(self._store), lent)

    def memory_bytes(self) -> int:
        return self._loaded.nbytes + sum(lane.nbytes for lane in self._lanes.all)

    def _last_call(self) -> Call:
        if self._last is None:
            raise TrtxError("Run the model on NumPy arrays before it is measured.")
        return Call(self._loaded, *self._last, None, {})


class _Unchanged:
    """A store that is only read."""

    def __init__(self, store: KernelStore) -> None:
        self._store = store

    def get(self, name: str) -> bytes | None:
        return self._store.get(name)

    def put(self, name: str, data: bytes) -> None:
        pass


def _wait_for_kernels() -> bool:
    """TensorRT-RTX does not say when it has done, so this waits until the process is idle. False if it stays busy."""
    deadline = time.monotonic() + _SPECIALISING_SECONDS
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(_GLANCE_SECONDS)
        if time.process_time() - before <= _GLANCE_SECONDS / 5:
            return True
    return False


def _release(loaded: Loaded, lanes: Lanes, account: Account) -> None:
    with ExitStack() as after:
        for close in (account.clear, loaded.close, lanes.close):
            after.callback(close)
        lanes.wait_for_threads()
        loaded.flush()
