"""The shape rule and the launches of roi_align.cu."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import TensorType
from trtx.ext import Buffer, Kernel, KernelCall, Launch
from trtx_kernels._source import BLOCK, c_type, check_countable, over, source, struct, takes_any

_MOST_LEVELS = _CHANNELS_AT_ONCE = 8
_SOURCE = source("blocks.cu", "roi_align.cu")
_CHECKS: dict[str, Any] = {
    "checks": ["RoisNum must share all the boxes out between the images"],
    "checked_slot": "RoisNum",
}


def _infer(
    x: TensorType, rois: TensorType, rois_num: TensorType | None, *, pooled_height: int, pooled_width: int
) -> TensorType:
    if x.ndim != 4 or rois.shape[1:] != (4,):
        raise ValueError("X must be a batch of images, and ROIs must have the shape [boxes, 4]")
    if x.shape[0] != (1 if rois_num is None else math.prod(rois_num.shape)):
        raise ValueError("RoisNum must have a count for each image")
    out = TensorType(x.dtype, [rois.shape[0], x.shape[1], pooled_height, pooled_width])
    check_countable(x)
    check_countable(out)
    return out


def _levels(count: int, min_level: int, refer_level: int, refer_scale: int, pixel_offset: bool) -> np.void:
    return struct([min_level, count, refer_level], [refer_scale, pixel_offset])


def _on_pyramid(
    call: KernelCall,
    maps: Sequence[Buffer],
    rois: Buffer,
    rois_num: Buffer | None,
    *,
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    min_level: int = 0,
    refer_level: int = 0,
    refer_scale: int = 1,
    pixel_offset: bool = False,
) -> list[Launch]:
    (out,) = call.outputs["Out"]
    check_countable(out)
    (boxes, channels, *bins), sides = out.shape, np.zeros((2, _MOST_LEVELS), np.int32)
    sides[:, : len(maps)] = np.transpose([level.shape[2:] for level in maps])
    numbers = [boxes, maps[0].shape[0], channels, *bins, sampling_ratio, aligned, *sides.flat]
    pooling = struct(numbers, [*spatial_scales, *[0] * (_MOST_LEVELS - len(maps))])
    levels = _levels(len(maps), min_level, refer_level, refer_scale, pixel_offset)
    types = ", ".join([c_type(rois), c_type(rois_num) if rois_num else "int", c_type(out), *map(c_type, maps)])
    threads = max(boxes * -(-channels // _CHANNELS_AT_ONCE) * math.prod(bins), 1)
    return [over(threads, f"roi_align<{types}>", [rois, rois_num, out, call.status, pooling, levels, *maps])]


def _on_one_level(
    call: KernelCall, x: Buffer, *boxes: Any, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> list[Launch]:
    return _on_pyramid(
        call, [x], *boxes, spatial_scales=[spatial_scale], sampling_ratio=sampling_ratio, aligned=aligned
    )


def _distributing(
    call: KernelCall, rois: Buffer, rois_num: Buffer | None, *, min_level: int, max_level: int, **rules: Any
) -> list[Launch]:
    count, launches = max_level - min_level + 1, []
    parts, of_image = (call.outputs.get(slot, [None] * count) for slot in ("MultiFpnRois", "MultiLevelRoIsNum"))
    (places,), levels = call.outputs.get("RestoreIndex", [None]), _levels(count, min_level, **rules)
    for level, (part, counts) in enumerate(zip(parts, of_image, strict=True)):
        types = f"{c_type(rois)}, {c_type(rois_num) if rois_num else 'int'}, {c_type(part or rois)}"
        numbers = np.array([level, rois.shape[0], math.prod(rois_num.shape) if rois_num else 1], np.int32)
        arguments = [rois, rois_num, part, places, counts, call.count, call.status, levels, *numbers]
        launches.append(Launch(f"list_level<{types}>", [1], [BLOCK], arguments))
    return launches


KERNELS = [
    Kernel("roi_align", _SOURCE, _infer, _on_one_level, **_CHECKS),
    Kernel("trtx_pyramid_roi_align", _SOURCE, lambda x, *boxes: takes_any(*x, *boxes), _on_pyramid, **_CHECKS),
    Kernel("distribute_fpn_proposals", _SOURCE, takes_any, _distributing, **_CHECKS),
]
