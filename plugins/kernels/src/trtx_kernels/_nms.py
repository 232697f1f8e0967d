"""The shape rule and the launches of nms.cu."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from trtx import TensorType, UpTo
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx_kernels._source import c_type, check_countable, source

_THREADS = 1024
_SCOUTED = 64  # candidates of each class
_MOST_SCOUTS = 256  # each class reads the lists of all
_SOURCE = source("blocks.cu", "ranking.cu", "nms.cu")
_BAD_COUNTS = "RoisNum is out of range: a count is negative, or they add up to more than the number of boxes"


class _Order(IntEnum):
    BY_SCORE = 0
    BY_CLASS_AND_SCORE = 1
    BY_CLASS_AND_BOX = 2
    AS_LISTED = 3


class _Stage(IntEnum):
    ALONE = 0
    SCOUTING = 1
    AFTER_SCOUTS = 2


def _at_most(count: int, limit: int) -> int:
    return count if limit < 0 else min(count, limit)


class _Sizes:
    """The numbers of images, classes and boxes, and two bounds.

    Attributes:
        top_k: The most candidates that a class has.
        keep: The most rows that an image has.
    """

    def __init__(
        self,
        boxes: Buffer | TensorType,
        scores: Buffer | TensorType,
        rois_num: Buffer | TensorType | None,
        nms_top_k: int,
        keep_top_k: int,
    ) -> None:
        if len(scores.shape) == 2 and boxes.shape == (*scores.shape, 4):
            if rois_num is None or len(rois_num.shape) != 1:
                raise ValueError("2-d Scores need multiclass_nms3's RoisNum, the number of boxes in each image")
            (self.images,), (self.boxes, self.classes) = rois_num.shape, scores.shape
        elif len(scores.shape) == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4):
            self.images, self.classes, self.boxes = scores.shape
        else:
            raise ValueError("BBoxes and Scores must be [N, M, 4] and [N, C, M], or [M, C, 4] and [M, C]")
        self.top_k = _at_most(self.boxes, nms_top_k)
        self.keep = _at_most(self.classes * self.top_k, keep_top_k)


def _infer(
    results: int,
    bboxes: TensorType,
    scores: TensorType,
    rois_num: TensorType | None = None,
    *,
    nms_top_k: int,
    keep_top_k: int,
) -> TensorType | tuple[TensorType, ...]:
    sizes = _Sizes(bboxes, scores, rois_num, nms_top_k, keep_top_k)
    for tensor in (bboxes, scores):
        c_type(tensor)
        check_countable(tensor)
    rows = UpTo(sizes.images * sizes.keep)
    types = TensorType(bboxes.dtype, [rows, 6]), TensorType(np.int32, [rows, 1]), TensorType(np.int32, [sizes.images])
    return types[:results] if results > 1 else types[0]


def _launches(
    call: KernelCall,
    boxes: Buffer,
    sizes: _Sizes,
    capacity: int,
    order: _Order,
    function: str,
    head: list[Any],
    tail: list[Any],
) -> list[Launch]:
    """`function` fills a list of `capacity` for each class, and takes the lists and sizes between `head` and `tail`."""
    blocks, (out,) = sizes.images * sizes.classes, call.outputs["Out"]
    lists, tallies, chosen = Scratch(8 * blocks * capacity), Scratch(8 * blocks), Scratch(4 * sizes.images * sizes.keep)
    (index,) = call.outputs.get("Index", [None])
    (rows_of_image,) = call.outputs.get("NmsRoisNum" if "NmsRoisNum" in call.outputs else "RoisNum", [None])
    layout = np.array([sizes.classes, sizes.boxes, capacity], np.int32)
    suppress = [boxes, *head, lists, tallies, *layout, np.int32(sizes.top_k), *tail]
    write = [boxes, lists, tallies, chosen, out, index, rows_of_image, call.count]
    write += [np.int32(sizes.images), *layout, np.int32(sizes.keep), np.int32(order)]
    return [
        Launch(function, [blocks], [_THREADS], suppress),
        Launch(f"write_rows<{c_type(boxes)}, {c_type(out)}>", [max(sizes.images, 1)], [_THREADS], write),
    ]


def _greedy_launches(
    call: KernelCall,
    bboxes: Buffer,
    scores: Buffer,
    rois_num: Buffer | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> list[Launch]:
    sizes = _Sizes(bboxes, scores, rois_num, nms_top_k, keep_top_k)
    by_class = _Order.AS_LISTED if sizes.classes == 1 else _Order.BY_CLASS_AND_SCORE
    counts, order = (rois_num, _Order.BY_CLASS_AND_BOX) if len(scores.shape) == 2 else (None, by_class)
    function = f"suppress_greedily<{c_type(bboxes)}, {c_type(scores)}, {c_type(counts) if counts else 'int'}>"
    numbers = np.array([score_threshold, not normalized, nms_threshold, nms_eta], np.float32)
    # What comes after a class's first `keep` survivors cannot be among the image's best.
    capacity = min(sizes.top_k, sizes.keep)
    head, rules = [scores, counts, call.status], [np.int32(background_label), *numbers]
    blocks, places = sizes.images * sizes.classes, min(capacity, _SCOUTED)

    def tail(stage: _Stage, scouted: Scratch | None = None, frontiers: Scratch | None = None) -> list[Any]:
        return [*rules, np.int32(stage), scouted, frontiers, np.int32(places), np.int32(sizes.keep)]

    if not _scouts_pay(sizes):
        return _launches(call, bboxes, sizes, capacity, order, function, head, tail(_Stage.ALONE))
    scouted, frontiers = Scratch(8 * blocks * places), Scratch(4 * blocks)
    layout = np.array([sizes.classes, sizes.boxes, places, _SCOUTED], np.int32)
    scouting = [bboxes, *head, scouted, Scratch(8 * blocks), *layout, *tail(_Stage.SCOUTING, None, frontiers)]
    return [
        Launch(function, [blocks], [_THREADS], scouting),
        *_launches(call, bboxes, sizes, capacity, order, function, head, tail(_Stage.AFTER_SCOUTS, scouted, frontiers)),
    ]


def suppression_of_lists(
    blocks: int, tensors: Sequence[Scratch], length: int, capacity: int, rules: Sequence[float]
) -> Launch:
    """For lists of boxes of one class, of which those with a score above 0 count.

    `tensors` are the boxes and scores, and the lists and tallies to fill. `rules` are the border, threshold and eta.
    """
    layout, alone = np.array([1, length, capacity, length, -1], np.int32), [np.int32(_Stage.ALONE), None, None]
    arguments = [*tensors[:2], None, None, *tensors[2:], *layout, *np.array([0, *rules], np.float32), *alone]
    return Launch("suppress_greedily<float, float, int>", [blocks], [_THREADS], [*arguments, *np.zeros(2, np.int32)])


def _scouts_pay(sizes: _Sizes) -> bool:
    """They must leave much undone, and be likely to find all of an image's rows even where most are suppressed."""
    return (
        sizes.top_k > 4 * _SCOUTED and 0 < 8 * sizes.keep <= sizes.classes * _SCOUTED and sizes.classes <= _MOST_SCOUTS
    )


def _matrix_launches(
    call: KernelCall,
    bboxes: Buffer,
    scores: Buffer,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> list[Launch]:
    sizes = _Sizes(bboxes, scores, None, nms_top_k, keep_top_k)
    function = f"suppress_by_decay<{c_type(bboxes)}, {c_type(scores)}>"
    worst_overlaps = Scratch(4 * sizes.images * sizes.classes * sizes.top_k)
    numbers = np.array([score_threshold, not normalized, post_threshold], np.float32)
    tail = [np.int32(background_label), *numbers, np.int32(use_gaussian), np.float32(gaussian_sigma)]
    return _launches(call, bboxes, sizes, sizes.top_k, _Order.BY_SCORE, function, [scores, worst_overlaps], tail)


KERNELS = [
    Kernel(
        "multiclass_nms",
        _SOURCE,
        partial(_infer, 1),
        _greedy_launches,
        if_empty={"Out": np.array([[-1.0]], np.float32)},
    ),
    Kernel("multiclass_nms2", _SOURCE, partial(_infer, 2), _greedy_launches),
    Kernel(
        "multiclass_nms3", _SOURCE, partial(_infer, 3), _greedy_launches, checks=[_BAD_COUNTS], checked_slot="RoisNum"
    ),
    Kernel("matrix_nms", _SOURCE, partial(_infer, 3), _matrix_launches),
]
