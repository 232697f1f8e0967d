"""The measures beside the models' table. Each function runs in a process of its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from models import tiled
from peer import time_on
from timers import checked_error, interleaved, wall
from workloads import VARYING

import trtx
from trtx import Array, Graph, Op, TensorType
from trtx_deploy import image_input

_MEAN, _SCALE = 127.5, 1 / 64


def uint8_model(work: Path) -> trtx.Model:
    graph = image_input(trtx.load(VARYING.folder(work)), "x", mean=_MEAN, scale=_SCALE)
    batch, channels, height, width = VARYING.shape
    return trtx.compile(graph, precision="fp16", shapes={"x": (batch, height, width, channels)})


def cache(compile_: Callable[[Path], trtx.Model], work: Path) -> dict[str, Any]:
    compile_(work).close()
    return {}


def uint8_images(work: Path) -> dict[str, Any]:
    """NumPy in to NumPy out, for uint8 HWC images against float32 ones that are normalised already."""
    graph, mean, scale = trtx.load(VARYING.folder(work)), _MEAN, _SCALE
    real = np.load(VARYING.folder(work) / "inputs.npz")["x"]
    floats = tiled(real, VARYING.shape)
    image = np.ascontiguousarray(np.clip(floats / scale + mean, 0, 255).astype(np.uint8).transpose(0, 2, 3, 1))
    floats = np.ascontiguousarray((image.transpose(0, 3, 1, 2) - np.float32(mean)) * np.float32(scale))
    plain = trtx.compile(graph, precision="fp16", shapes={"x": floats.shape})
    narrow = uint8_model(work)
    (got,), (right,) = narrow.run({"x": image}).values(), trtx.reference(graph, {"x": floats}).values()
    error = checked_error("uint8", got, right)
    timers = {"uint8": wall(lambda: narrow.run({"x": image})), "float32": wall(lambda: plain.run({"x": floats}))}
    return {**interleaved(timers, 15), "error": error}


def kernels_against_copy(work: Path) -> dict[str, Any]:
    """yolo_box and split at batch 64, as kernels and as layers, against a copy that moves as many bytes."""
    rng = np.random.default_rng(0)
    x, size = rng.random((64, 255, 64, 64), np.float32), np.full((64, 2), 416, np.int32)
    attrs = {"class_num": 80, "anchors": [10, 13, 16, 30, 33, 23], "conf_thresh": 0.1, "downsample_ratio": 32}
    decode = Op("yolo_box", {"X": "x", "ImgSize": "size"}, {"Boxes": "boxes", "Scores": "scores"}, attrs)
    split = Op("split", {"X": "x"}, {"Out": ["a", "b"]}, {"axis": 1, "sections": [85, 170]})
    return {
        f"{op.type} {dtype}": _against_copy(op, {"x": x.astype(dtype), "size": size})
        for op in (decode, split)
        for dtype in ("float32", "float16")
    }


def _against_copy(op: Op, data: dict[str, Array]) -> dict[str, Any]:
    inputs = {name: data[name] for name in op.reads}
    graph = Graph({name: TensorType(x.dtype, x.shape) for name, x in inputs.items()}, [op], op.writes)
    models: dict[str, Any] = {
        "kernel": trtx.compile(graph, kernels="always"),
        "layers": trtx.compile(graph, kernels="never"),
    }
    right = trtx.reference(graph, {name: x[-2:] for name, x in inputs.items()})
    for side, model in models.items():
        outputs = model.run(inputs)
        for name, wanted in right.items():
            checked_error(side, outputs[name][-2:].astype(np.float32), wanted.astype(np.float32), 2e-3)
    nbytes = sum(x.nbytes for x in (*inputs.values(), *outputs.values())) // 2
    with models["kernel"].device.activate():
        stream, source, target = cuda.Stream(), cuda.mem_alloc(nbytes), cuda.mem_alloc(nbytes)
        cuda.memcpy_htod(source, data["x"].reshape(-1).view(np.uint8)[:nbytes])

        def copy(repeats: int) -> list[float]:
            return time_on(stream, lambda: cuda.memcpy_dtod_async(target, source, nbytes, stream), repeats)

        return interleaved(
            {**{side: model.executable.device_seconds for side, model in models.items()}, "copy": copy}, 10
        )
