"""The peer's engine: TensorRT-RTX on an ONNX file, with hand-written PyCUDA around it."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import pycuda.driver as cuda
from cuda.bindings import driver

from trtx import Array, trt
from trtx.ext import logger


@cache
def use_gpu() -> Any:
    """Make the GPU current for the rest of a measure's process. All else in this module needs that."""
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    return context


def build_plan(onnx_file: Path, shape_range: Sequence[Sequence[int]] | None = None) -> bytes:
    builder = trt.Builder(logger())
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger())
    if not parser.parse_from_file(str(onnx_file)):
        raise RuntimeError(f"{onnx_file}: {parser.get_error(0)}")
    return compiled(builder, network, shape_range)


def compiled(builder: Any, network: Any, shape_range: Sequence[Sequence[int]] | None = None) -> bytes:
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.num_compute_capabilities = 1  # as trtx does: it is worth a few percent
    config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    if shape_range:
        profile = builder.create_optimization_profile()
        profile.set_shape(network.get_input(0).name, *shape_range)
        config.add_optimization_profile(profile)
    return bytes(builder.build_serialized_network(network, config))


class Peer:
    """An engine with buffers for its largest shapes, pinned and on the GPU. `kernels` is a serialized runtime cache."""

    def __init__(self, plan: bytes, kernels: bytes = b"", largest: Sequence[int] | None = None) -> None:
        self.plan, self.runtime, self._dynamic = plan, trt.Runtime(logger()), bool(largest)
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        self.config = self.engine.create_runtime_config()
        self.kernels = self.config.create_runtime_cache()
        if kernels:
            self.kernels.deserialize(kernels)
        self.config.set_runtime_cache(self.kernels)
        self._make_context(largest)

    def another(self) -> "Peer":
        """The same engine of fixed shapes, with a context, a stream and buffers of its own."""
        other = copy(self)
        other._make_context(None)
        return other

    def _make_context(self, largest: Sequence[int] | None) -> None:
        self.context = self.engine.create_execution_context(self.config)
        self.stream = cuda.Stream(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.inputs = [name for name in self.engine if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in self.engine if name not in self.inputs]
        if largest:
            self.context.set_input_shape(self.inputs[0], largest)
        self._host, self._device = {}, {}
        for name in self.engine:
            dtype = trt.nptype(self.engine.get_tensor_dtype(name))
            self._host[name] = cuda.pagelocked_empty(tuple(self.context.get_tensor_shape(name)), dtype)
            self._device[name] = cuda.mem_alloc(self._host[name].nbytes)
            self.context.set_tensor_address(name, int(self._device[name]))
        self.addresses = {name: int(block) for name, block in self._device.items()}
        self._graphs: dict[object, Any] = {}

    def save(self, stem: Path) -> None:
        stem.with_suffix(".plan").write_bytes(self.plan)
        stem.with_suffix(".kernels").write_bytes(bytes(self.kernels.serialize()))

    @classmethod
    def load(cls, stem: Path, largest: Sequence[int] | None = None) -> "Peer":
        return cls(stem.with_suffix(".plan").read_bytes(), stem.with_suffix(".kernels").read_bytes(), largest)

    def select(self, shape: Sequence[int]) -> dict[str, Array]:
        """Set the first input's shape for what is captured next, and return the pinned buffers at their sizes."""
        if self._dynamic:
            self.context.set_input_shape(self.inputs[0], shape)
        shapes = {name: tuple(self.context.get_tensor_shape(name)) for name in self._host}
        return {name: self._host[name].reshape(-1)[: math.prod(one)].reshape(one) for name, one in shapes.items()}

    def enqueue(self) -> None:
        if not self.context.execute_async_v3(self.stream.handle):
            raise RuntimeError("the peer's engine does not run")

    def graph(self, key: object, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Launches what `enqueue` queues. TensorRT-RTX's own graph takes milliseconds whenever the size changes."""
        stream = driver.CUstream(self.stream.handle)
        if key not in self._graphs:
            enqueue()  # TensorRT defers work to the first run, which cannot be captured
            self.stream.synchronize()
            _checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            enqueue()
            self._graphs[key] = _checked(driver.cuGraphInstantiate(_checked(driver.cuStreamEndCapture(stream)), 0))
        graph = self._graphs[key]
        return lambda: _checked(driver.cuGraphLaunch(graph, stream))

    def forget_graphs(self) -> None:
        """So that the next ones hold the kernels that TensorRT has specialised since."""
        self._graphs.clear()


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(f"CUDA failed: {result[0]!r}")
    return result[-1]


def time_on(stream: Any, work: Callable[[], object], repeats: int) -> list[float]:
    """Seconds between events, with the repeats queued back to back, as `trtx bench` measures."""
    events = [cuda.Event() for _ in range(repeats + 1)]
    for event in events:
        work()
        event.record(stream)
    stream.synchronize()
    return [end.time_since(start) / 1e3 for start, end in pairwise(events)]
