"""The measures beside the models' table. Each function runs in a process of its own."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from isolation import Figures
from models import tiled
from peer import time_on, use_gpu
from timers import checked_error, interleaved, wall
from workloads import VARYING

import trtx
from trtx import Array, Graph, Op, TensorType
from trtx_deploy import image_input

_MEAN, _SCALE = 127.5, 1 / 64
_HEAD = (64, 255, 64, 64)


def _uint8_and_plain(work: Path) -> tuple[trtx.Model, trtx.Model]:
    graph = trtx.load(VARYING.folder(work))
    batch, channels, height, width = VARYING.shape
    of_images = image_input(graph, "x", mean=_MEAN, scale=_SCALE)
    return (
        trtx.compile(of_images, precision="fp16", shapes={"x": (batch, height, width, channels)}),
        trtx.compile(graph, precision="fp16", shapes={"x": VARYING.shape}),
    )


def cache_uint8_models(work: Path) -> Figures:
    for model in _uint8_and_plain(work):
        model.close()
    return {}


def uint8_images(work: Path) -> Figures:
    """NumPy in to NumPy out, for uint8 HWC images against float32 ones that are normalised already."""
    graph, mean, scale = trtx.load(VARYING.folder(work)), _MEAN, _SCALE
    real = np.load(VARYING.folder(work) / "inputs.npz")["x"]
    floats = tiled(real, VARYING.shape)
    image = np.ascontiguousarray(np.clip(floats / scale + mean, 0, 255).astype(np.uint8).transpose(0, 2, 3, 1))
    floats = np.ascontiguousarray((image.transpose(0, 3, 1, 2) - np.float32(mean)) * np.float32(scale))
    narrow, plain = _uint8_and_plain(work)
    error = checked_error("uint8", narrow.run({"x": image}).values(), trtx.reference(graph, {"x": floats}).values())
    timers = {"uint8": wall(lambda: narrow.run({"x": image})), "float32": wall(lambda: plain.run({"x": floats}))}
    return {**interleaved(timers, 15), "error": error}


def _kernel_graphs() -> Iterator[tuple[str, Graph]]:
    attrs = {"class_num": 80, "anchors": [10, 13, 16, 30, 33, 23], "conf_thresh": 0.1, "downsample_ratio": 32}
    decode = Op("yolo_box", {"X": "x", "ImgSize": "size"}, {"Boxes": "boxes", "Scores": "scores"}, attrs)
    split = Op("split", {"X": "x"}, {"Out": ["a", "b"]}, {"axis": 1, "sections": [85, 170]})
    for op, dtype in product((decode, split), ("float32", "float16")):
        types = {"x": TensorType(dtype, _HEAD), "size": TensorType("int32", (_HEAD[0], 2))}
        yield f"{op.type} {dtype}", Graph({name: types[name] for name in op.reads}, [op], op.writes)


def _kernel_and_layers(graph: Graph) -> dict[str, Any]:
    return {"kernel": trtx.compile(graph, kernels="always"), "layers": trtx.compile(graph, kernels="never")}


def cache_kernel_models() -> Figures:
    for _, graph in _kernel_graphs():
        for model in _kernel_and_layers(graph).values():
            model.close()
    return {}


def kernels_against_copy() -> Iterator[Figures]:
    """yolo_box and split at batch 64, as kernels and as layers, against a copy that moves as many bytes."""
    data = {"x": np.random.default_rng(0).random(_HEAD, np.float32), "size": np.full((_HEAD[0], 2), 416, np.int32)}
    for name, graph in _kernel_graphs():
        yield {name: _against_copy(graph, {key: data[key].astype(type_.dtype) for key, type_ in graph.inputs.items()})}


def _against_copy(graph: Graph, inputs: dict[str, Array]) -> Figures:
    models = _kernel_and_layers(graph)
    right = trtx.reference(graph, {name: x[-2:] for name, x in inputs.items()})
    for side, model in models.items():
        outputs = model.run(inputs)
        got = [outputs[name][-2:].astype(np.float32) for name in right]
        checked_error(side, got, [array.astype(np.float32) for array in right.values()], 2e-3)
    nbytes = sum(x.nbytes for x in (*inputs.values(), *outputs.values())) // 2
    use_gpu()
    stream, source, target = cuda.Stream(), cuda.mem_alloc(nbytes), cuda.mem_alloc(nbytes)
    cuda.memcpy_htod(source, inputs["x"].reshape(-1).view(np.uint8)[:nbytes])

    def copy(repeats: int) -> list[float]:
        return time_on(stream, lambda: cuda.memcpy_dtod_async(target, source, nbytes, stream), repeats)

    return interleaved({**{side: model.executable.device_seconds for side, model in models.items()}, "copy": copy}, 10)
