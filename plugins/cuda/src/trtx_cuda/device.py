"""The device as the core sees it."""

import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pycuda.driver as pycuda

from trtx import TrtxError
from trtx.ext import KernelStore, Program, Registry
from trtx_cuda import timing
from trtx_cuda.arrays import DeviceArray, adopt
from trtx_cuda.driver import Gpu, gpu, stream_handle
from trtx_cuda.repeat import Repeat
from trtx_cuda.session import Call, Session, check_target


class CudaDevice:
    name = "cuda"
    simulated = False

    def __init__(self, index: int) -> None:
        self._gpu = gpu(index)
        self.description = self._gpu.description

    def activate(self) -> Gpu:
        return self._gpu

    def adopt(self, array: Any, stream: Any) -> DeviceArray | None:
        return adopt(self._gpu, array, stream)

    def load(self, program: Program, registry: Registry, store: KernelStore) -> "CudaExecutable":
        return CudaExecutable(self._gpu, program, registry, store)


class CudaExecutable:
    def __init__(self, gpu: Gpu, program: Program, registry: Registry, store: KernelStore) -> None:
        self._gpu = gpu
        self._last: list[Call] = []
        self._repeat: Repeat | None = None
        with gpu:
            self._session = Session(gpu, program, registry)
            # Also at exit, while CUDA is still there.
            self._finalizer = weakref.finalize(self, _release, self._session, self._last)
            try:
                self._session.load(store)
                self._session.flush()
            except BaseException:
                self._finalizer()
                raise

    def run(self, inputs: Mapping[str, Any], profile: int, *, stream: Any, out: Mapping[str, Any]) -> dict[str, Any]:
        if self._repeat and stream is None and not out and self._repeat.fits(inputs, profile):
            return self._repeat.run(inputs)
        session, self._repeat = self._session, None
        self._last.clear()
        targets = {name: view for name, array in out.items() if (view := adopt(self._gpu, array, stream))}
        foreign = [array for array in inputs.values() if isinstance(array, DeviceArray)]
        call = Call(profile, targets, on_gpu=bool(foreign))
        handle = None if stream is None else stream_handle(stream)
        with self._gpu:
            try:
                for other in {handle, *(array.stream for array in (*foreign, *targets.values()))}:
                    if other:
                        session.stream.wait_for(other)
                session.begin(call, inputs)
                session.execute(call)
                results = {name: self._result(call, name, handle, out) for name in session.program.outputs}
            except BaseException:
                with suppress(pycuda.Error):  # queued copies still use memory that is about to be given back
                    session.stream.raw.synchronize()
                raise
            if handle is None or call.uploaded or any(isinstance(one, np.ndarray) for one in results.values()):
                session.stream.raw.synchronize()
            else:
                session.stream.hand_over(handle)
        for name, array in out.items():
            if name not in targets:
                if not isinstance(array, np.ndarray) or not array.flags.writeable:
                    raise TrtxError(f"out[{name!r}] must be a writable NumPy array, or an array on the GPU.")
                check_target(name, array, results[name].shape, results[name].dtype)
                array[...] = results[name]
            results[name] = array
        if not foreign and not targets:
            self._last.append(call)
            self._repeat = Repeat.of(session, call, inputs)
        return results

    def _result(self, call: Call, name: str, stream: int | None, out: Mapping[str, Any]) -> Any:
        if name in call.targets or (call.on_gpu and name not in out):
            return self._session.on_gpu(call, name, stream)
        return call.arrays[name].copy() if name in call.arrays else self._session.download(call, name)

    def flush(self) -> None:
        if self._finalizer.alive:
            with self._gpu:
                self._session.flush()

    def close(self) -> None:
        self._repeat = None
        self._finalizer()

    def device_seconds(self, repeats: int) -> list[float]:
        with self._gpu:
            return timing.device_seconds(self._session, self._last_call(), repeats)

    def attribute(self, repeats: int) -> list[tuple[str, tuple[str, ...], float]]:
        with self._gpu:
            return timing.attribute(self._session, self._last_call(), repeats)

    def memory_bytes(self) -> int:
        session = self._session
        weights = sum(len(step.plan) for step in session.program.engines)
        constants = sum(block.nbytes for block in session.constants.values())
        return weights + constants + session.buffers.nbytes + session.scratch.nbytes

    def _last_call(self) -> Call:
        if not self._last:
            raise TrtxError("Run the model on NumPy arrays before it is measured.")
        return self._last[0]


def _release(session: Session, last: list[Call]) -> None:
    with session.gpu:
        last.clear()
        try:
            session.flush()
        finally:
            session.close()
