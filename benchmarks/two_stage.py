"""Faster R-CNN, as PaddleDetection exports it by default. Each function runs in a process of its own.

There is no ONNX route: paddle2onnx has no `generate_proposals_v2`, and TensorRT-RTX no NMS. So the peer is the same
layers as engines, with the ops between them in NumPy on the host.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from detections import clear_rows, is_found
from export_rcnn import sample_inputs
from isolation import Figures
from models import Inputs, model_file, profile
from timers import interleaved, wall
from workloads import TWO_STAGE, ours, read_arrays, write_arrays

import trtx
from trtx import Array

_ON_THE_HOST = ("generate_proposals_v2", "distribute_fpn_proposals", "roi_align", "multiclass_nms3")
_IMAGES, _PEER_CALLS = 8, 3  # the peer's take seconds
_LEAST_CLEAR, _LEAST_FOUND = 20, 0.9
_PEER = f"{TWO_STAGE.name}.peer"


def _image(number: int) -> Inputs:
    height, width = TWO_STAGE.shape[2:]
    return sample_inputs(height, width, seed=number + 1)


def _compiled(work: Path, **options: Any) -> trtx.Model:
    return trtx.compile(TWO_STAGE.folder(work), shapes={name: x.shape for name, x in _image(0).items()}, **options)


def _rows(model: trtx.Model) -> Callable[[Any], Array]:
    return lambda inputs: next(iter(model.run(inputs).values()))


def _clear_file(work: Path) -> Path:
    return ours(work, f"{TWO_STAGE.name}.clear.npz")


def write_clear_rows(work: Path) -> Figures:
    if not _clear_file(work).exists():
        with _compiled(work, fallback="error") as model:
            write_arrays(_clear_file(work), {"rows": clear_rows(_rows(model), _image(0))})
    return {}


def _save(work: Path, name: str, **options: Any) -> Figures:
    if not model_file(work, name).exists():
        with _compiled(work, precision="fp16", **options) as model:
            model.run(_image(0))
            model.save(model_file(work, name))
    return {}


def build(work: Path) -> Figures:
    return _save(work, TWO_STAGE.name, fallback="error")


def build_peer(work: Path) -> Figures:
    warnings.simplefilter("ignore", trtx.FallbackWarning)
    return _save(work, _PEER, kernels="never", disable_ops=_ON_THE_HOST)


def compare(work: Path, profiles: Path, with_peer: bool) -> Iterator[Figures]:
    """Both sides take several images in turn, since each has its own numbers of proposals."""
    images, clear = [_image(number) for number in range(_IMAGES)], read_arrays(_clear_file(work))["rows"]
    start = time.perf_counter()
    sides: dict[str, Any] = {"trtx": trtx.open(model_file(work, TWO_STAGE.name))}
    sides["trtx"].run(images[0])
    yield {"warm_s": round(time.perf_counter() - start, 2)}
    if with_peer:
        warnings.simplefilter("ignore", trtx.FallbackWarning)
        sides["peer"] = trtx.open(model_file(work, _PEER))
    found = {side: int(is_found(clear, _rows(model)(images[0])).sum()) for side, model in sides.items()}
    yield {"clear": len(clear), "found": found}

    def in_turn(model: trtx.Model) -> Callable[[], object]:
        return partial(lambda turns: model.run(next(turns)), cycle(images))

    timed = interleaved({"trtx": wall(in_turn(sides["trtx"]))}, 4 * _IMAGES)
    if with_peer:
        timed |= interleaved({"peer": wall(in_turn(sides["peer"]))}, _PEER_CALLS, rounds=1)
    yield {"host_us": timed}
    executable = sides["trtx"].executable
    yield {"gpu_us": interleaved({"trtx": executable.device_seconds}, 20)}
    kernels = sum(seconds for name, _, seconds in executable.attribute(10) if name.endswith(" kernel"))
    yield {"between_engines_us": round(kernels * 1e6), **profile(profiles, TWO_STAGE.name, sides["trtx"])}
    if len(clear) < _LEAST_CLEAR or min(found.values()) < _LEAST_FOUND * len(clear):
        raise AssertionError(f"{len(clear)} boxes have a clear margin, and these are found: {found}")
