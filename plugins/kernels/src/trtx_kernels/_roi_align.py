"""The shape rule and the launch of roi_align.cu."""

import math

import numpy as np

from trtx import TensorType
from trtx.ext import Buffer, Kernel, KernelCall, Launch
from trtx_kernels._source import c_type, check_countable, source

_THREADS = 256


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


def _launches(
    call: KernelCall,
    x: Buffer,
    rois: Buffer,
    rois_num: Buffer | None,
    *,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> list[Launch]:
    (out,) = call.outputs["Out"]
    total = math.prod(out.shape)
    types = ", ".join([c_type(x), c_type(rois), c_type(rois_num) if rois_num else "int", c_type(out)])
    numbers = np.array([total, rois.shape[0], *x.shape, *out.shape[2:], sampling_ratio, aligned], np.int32)
    arguments = [x, rois, rois_num, out, call.status, *numbers, np.float32(spatial_scale)]
    return [Launch(f"roi_align<{types}>", [max(-(-total // _THREADS), 1)], [_THREADS], arguments)]


KERNEL = Kernel(
    "roi_align",
    source("roi_align.cu"),
    _infer,
    _launches,
    checks=["RoisNum must share all the boxes out between the images"],
    checked_slot="RoisNum",
)
