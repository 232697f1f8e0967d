"""The peer: TensorRT-RTX on an ONNX file, run by a hand-written PyCUDA loop. It needs a current context."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver

from trtx import Array, trt
from trtx.ext import logger


def build_plan(onnx_file: Path, shape_range: Sequence[Sequence[int]] | None = None) -> bytes:
    builder = trt.Builder(logger())
    network, config = builder.create_network(), builder.create_builder_config()
    parser = trt.OnnxParser(network, logger())
    if not parser.parse_from_file(str(onnx_file)):
        raise RuntimeError(f"{onnx_file}: {parser.get_error(0)}")
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.num_compute_capabilities = 1  # as trtx does: it is worth a few percent
    config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    if shape_range:
        profile = builder.create_optimization_profile()
        profile.set_shape(network.get_input(0).name, *shape_range)
        config.add_optimization_profile(profile)
    return bytes(builder.build_serialized_network(network, config))


class Peer:
    """An engine with pinned buffers for the largest shapes. `kernels` is a serialized runtime cache."""

    def __init__(self, plan: bytes, kernels: bytes = b"", largest: Sequence[int] | None = None) -> None:
        self.plan, self.runtime = plan, trt.Runtime(logger())
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        self.config = self.engine.create_runtime_config()
        self.kernels = self.config.create_runtime_cache()
        if kernels:
            self.kernels.deserialize(kernels)
        self.config.set_runtime_cache(self.kernels)
        self.context = self.engine.create_execution_context(self.config)
        self.stream = cuda.Stream()
        self.inputs = [name for name in self.engine if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in self.engine if name not in self.inputs]
        if largest:
            self.context.set_input_shape(self.inputs[0], largest)
        self.host, self.device = {}, {}
        for name in self.engine:
            dtype = trt.nptype(self.engine.get_tensor_dtype(name))
            self.host[name] = cuda.pagelocked_empty(tuple(self.context.get_tensor_shape(name)), dtype)
            self.device[name] = cuda.mem_alloc(self.host[name].nbytes)
            self.context.set_tensor_address(name, int(self.device[name]))
        self._graphs: dict[object, Any] = {}
        self._views: dict[tuple[int, ...], dict[str, Array]] = {}

    def save(self, stem: Path) -> None:
        stem.with_suffix(".plan").write_bytes(self.plan)
        stem.with_suffix(".kernels").write_bytes(bytes(self.kernels.serialize()))

    @classmethod
    def load(cls, stem: Path, largest: Sequence[int] | None = None) -> "Peer":
        return cls(stem.with_suffix(".plan").read_bytes(), stem.with_suffix(".kernels").read_bytes(), largest)

    def enqueue(self) -> None:
        if not self.context.execute_async_v3(self.stream.handle):
            raise RuntimeError("the peer's engine does not run")

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._call("call", self.host, inputs)

    def run_dynamic(self, image: Array) -> Array:
        """With a graph for each size: TensorRT-RTX's own graph takes milliseconds whenever the size changes."""
        (source,) = self.inputs
        if image.shape not in self._views:
            self.context.set_input_shape(source, image.shape)
            shapes = {name: tuple(self.context.get_tensor_shape(name)) for name in self.host}
            self._views[image.shape] = {
                name: self.host[name].reshape(-1)[: np.prod(shape)].reshape(shape) for name, shape in shapes.items()
            }
        return self._call(image.shape, self._views[image.shape], {source: image})[0]

    def device_seconds(self, repeats: int) -> list[float]:
        return time_on(self.stream, lambda: self._replay("engine", self.enqueue), repeats)

    def _call(self, graph: object, host: Mapping[str, Array], inputs: Mapping[str, Array]) -> list[Array]:
        """The copies and the engine as one CUDA graph."""
        for name in self.inputs:
            np.copyto(host[name], inputs[name])
        self._replay(graph, partial(self._enqueue_with_copies, host))
        self.stream.synchronize()
        return [host[name].copy() for name in self.outputs]

    def _enqueue_with_copies(self, host: Mapping[str, Array]) -> None:
        for name in self.inputs:
            cuda.memcpy_htod_async(self.device[name], host[name], self.stream)
        self.enqueue()
        for name in self.outputs:
            cuda.memcpy_dtoh_async(host[name], self.device[name], self.stream)

    def _replay(self, name: object, enqueue: Callable[[], None]) -> None:
        if name not in self._graphs:
            enqueue()
            driver.cuStreamBeginCapture(self.stream.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            enqueue()
            self._graphs[name] = driver.cuGraphInstantiate(driver.cuStreamEndCapture(self.stream.handle)[1], 0)[1]
        if driver.cuGraphLaunch(self._graphs[name], self.stream.handle)[0]:
            raise RuntimeError("the peer's graph does not launch")


def time_on(stream: Any, work: Callable[[], object], repeats: int) -> list[float]:
    """Seconds between events, with the repeats queued back to back, as `trtx bench` measures."""
    events = [cuda.Event() for _ in range(repeats + 1)]
    for event in events:
        work()
        event.record(stream)
    stream.synchronize()
    return [end.time_since(start) / 1e3 for start, end in pairwise(events)]


def nms_on_host(boxes: Array, scores: Array, attrs: Mapping[str, Any]) -> Array:
    """One image's rows of label, score and box, by OpenCV."""
    corners, rows = boxes[0], []
    extra = 0 if attrs["normalized"] else 1
    rectangles = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2] + extra], 1).astype(np.float64)
    for label, row in enumerate(scores[0]):
        (best,) = np.nonzero(row > attrs["score_threshold"])
        if len(best) > attrs["nms_top_k"] > 0:
            best = best[np.argpartition(-row[best], attrs["nms_top_k"])[: attrs["nms_top_k"]]]
        if len(best) and label != attrs["background_label"]:
            kept = best[cv2.dnn.NMSBoxes(rectangles[best], row[best], 0, attrs["nms_threshold"])]
            rows.append(np.column_stack([np.full(len(kept), label), row[kept], corners[kept]]))
    found = np.concatenate(rows or [np.zeros((0, 6))])
    return found[np.argsort(-found[:, 1])[: attrs["keep_top_k"]]]
