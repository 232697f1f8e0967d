"""The launches of proposals.cu."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch, is_float
from trtx_kernels._nms import suppression_of_lists
from trtx_kernels._source import BLOCK, c_type, instance, source, struct, takes_any

_MOST_LEVELS = 8
_SOURCE = source("blocks.cu", "ranking.cu", "nms.cu", "proposals.cu")


def _takes_floats(*tensors: TensorType) -> None:
    """All slots are `wide`, so the precision leaves them as they are."""
    takes_any(*tensors)
    if len({tensor.dtype for tensor in tensors}) > 1 or not is_float(tensors[0].dtype):
        raise Unsupported("it takes floats of one type")


def _takes_levels(*lists: Sequence[TensorType]) -> None:
    if len(lists[0]) > _MOST_LEVELS:
        raise Unsupported(f"it takes at most {_MOST_LEVELS} levels")
    _takes_floats(*(tensor for tensors in lists for tensor in tensors))


def _at_most(count: int, limit: int) -> int:
    return min(count, limit) if limit > 0 else count


def _proposals(
    call: KernelCall,
    levels: Sequence[Sequence[Buffer]],
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    is_scaled: bool = False,
) -> list[Launch]:
    sizes = np.zeros((_MOST_LEVELS, 4), np.int32)
    for at, (scores, _, image, *_) in enumerate(levels):
        sizes[at] = *scores.shape[:2], math.prod(scores.shape[2:]), image.shape[1]
    blocks, top_k = int(sizes[:, 0].sum()), _at_most(int((sizes[:, 1] * sizes[:, 2]).max()), pre_nms_topN)
    capacity, allowed = (_at_most(top_k, post_nms_topN), nms_thresh) if nms_thresh > 0 else (top_k, math.inf)
    rules = struct([*sizes.flat, top_k, is_scaled], [pixel_offset, max(min_size, 1)])
    boxes, chances, ranks = (Scratch(4 * width * blocks * top_k) for width in (4, 1, 1))
    lists, tallies = Scratch(8 * blocks * capacity), Scratch(8 * blocks)
    inputs = [tensor for level in levels for tensor in level]
    outputs = [call.outputs.get(slot, [None])[0] for slot in ("RpnRois", "RpnRoiProbs", "RpnRoisNum")]
    writing = [boxes, chances, lists, tallies, *outputs, call.count, np.int32(capacity)]
    return [
        Launch(
            instance("list_proposals", inputs[0], *inputs), [blocks], [BLOCK], [boxes, chances, ranks, rules, *inputs]
        ),
        suppression_of_lists(blocks, [boxes, ranks, lists, tallies], top_k, capacity, [pixel_offset, allowed, eta]),
        Launch(f"write_proposals<{c_type(outputs[0] or outputs[1] or inputs[0])}>", [blocks], [BLOCK], writing),
    ]


def _of_one_level(call: KernelCall, *level: Buffer, **attrs: Any) -> list[Launch]:
    return _proposals(call, [level], **attrs)


def _of_pyramid(call: KernelCall, *lists: Sequence[Buffer], **attrs: Any) -> list[Launch]:
    return _proposals(call, list(zip(*lists, strict=True)), **attrs)


def _nms(call: KernelCall, boxes: Buffer, *, iou_threshold: float) -> list[Launch]:
    arguments = [boxes, *call.outputs["KeepBoxesIdxs"], call.count, np.int32(boxes.shape[0]), np.float32(iou_threshold)]
    return [Launch(instance("suppress_in_order", boxes), [1], [BLOCK], arguments)]


KERNELS = [
    Kernel(
        "generate_proposals", _SOURCE, _takes_floats, lambda *a, **attrs: _of_one_level(*a, **attrs, is_scaled=True)
    ),
    Kernel("generate_proposals_v2", _SOURCE, _takes_floats, _of_one_level),
    Kernel("trtx_pyramid_proposals", _SOURCE, _takes_levels, _of_pyramid),
    Kernel("nms", _SOURCE, _takes_floats, _nms),
]
