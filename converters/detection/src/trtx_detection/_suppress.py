"""Non-maximum suppression in NumPy. Overlaps are rounded as Paddle rounds them, since they meet thresholds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trtx import Array, TensorType

_ROWS_AT_ONCE = 256


class Found(NamedTuple):
    """Detections in one image. `box` is an index into the boxes of the whole batch."""

    label: Array
    score: Array
    box: Array

    def take(self, rows: Array) -> "Found":
        return Found(self.label[rows], self.score[rows], self.box[rows])


def sizes(boxes: Array | TensorType, scores: Array | TensorType, rois_num: Array | TensorType | None) -> Sequence[int]:
    """The numbers of images, classes and boxes."""
    if scores.ndim == 2 and boxes.shape == (*scores.shape, 4):
        if rois_num is None or rois_num.ndim != 1:
            raise ValueError("2-d Scores need multiclass_nms3's RoisNum, the number of boxes in each image")
        return rois_num.shape[0], scores.shape[1], scores.shape[0]
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError("BBoxes and Scores must be [N, M, 4] and [N, C, M], or [M, C, 4] and [M, C]")
    return scores.shape


def best_first(scores: Array, limit: int) -> Array:
    """Equal scores keep their order. A negative limit is none."""
    return np.argsort(-scores, kind="stable")[: limit if limit >= 0 else None]


def overlaps(a: Array, b: Array, *, normalized: bool) -> Array:
    """Intersection over union of boxes whose first axis is x1, y1, x2, y2."""
    border = a.dtype.type(not normalized)

    def area(box: Array) -> Array:
        inverted = (box[2] < box[0]) | (box[3] < box[1])
        return np.asarray(np.where(inverted, 0, (box[2] - box[0] + border) * (box[3] - box[1] + border)))

    apart = (b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])
    width, height = np.fmin(a[2:], b[2:]) - np.fmax(a[:2], b[:2]) + border
    return np.where(apart, 0, width * height / (area(a) + area(b) - width * height))


def greedy(boxes: Array, limit: int, threshold: float, eta: float, *, normalized: bool) -> Array:
    """Of boxes in order of score, the first `limit` that overlap no kept one by more than the threshold."""
    corners, allowed = np.ascontiguousarray(boxes.T), np.float32(threshold)
    left, worst = np.arange(len(boxes)), np.full(len(boxes), -np.inf, boxes.dtype)
    kept: list[int] = []
    while left.size and len(kept) != limit:
        kept.append(left[0])
        worst = np.maximum(worst[1:], overlaps(corners[:, left[:1]], corners[:, left[1:]], normalized=normalized))
        if eta < 1 and allowed > 0.5:
            allowed *= np.float32(eta)
        alive = worst <= allowed
        left, worst = left[1:][alive], worst[alive]
    return np.array(kept, np.intp)


def decays(boxes: Array, sigma: float | None, *, normalized: bool) -> Array:
    """Matrix NMS's factor for each of the boxes in order of score. It is Gaussian if there is a `sigma`."""
    corners = np.ascontiguousarray(boxes.T)
    worst, factors = np.zeros(len(boxes), boxes.dtype), np.ones(len(boxes), boxes.dtype)
    for start in range(0, len(boxes), _ROWS_AT_ONCE):
        end = min(start + _ROWS_AT_ONCE, len(boxes))
        better = np.arange(end) < np.arange(start, end)[:, None]
        iou = overlaps(corners[:, start:end, None], corners[:, None, :end], normalized=normalized)
        worst[start:end] = np.fmax.reduce(iou, axis=1, where=better, initial=0)
        if sigma is None:
            decay = (1 - iou) / (1 - worst[:end])
        else:
            decay = np.exp((worst[:end] ** 2 - iou**2) * np.float32(sigma))
        factors[start:end] = np.fmin.reduce(decay, axis=1, where=better, initial=1)
    return factors


def by_class(
    scores: Array,
    rois_num: Array | None,
    suppress: Callable[[Array, Array], tuple[Array, Array]],
    background_label: int,
    score_threshold: float,
    nms_top_k: int,
) -> list[Found]:
    """For each image, what `suppress(scores, indices)` leaves of each class's best boxes, class after class."""
    if scores.ndim == 3:
        batch, _, count = scores.shape
        indices = np.broadcast_to(np.arange(batch * count).reshape(batch, 1, count), scores.shape)
        images = list(zip(scores, indices, strict=True))
    else:
        assert rois_num is not None
        if ((rois_num < 0) | (rois_num > len(scores))).any() or rois_num.sum() > len(scores):
            raise ValueError(f"RoisNum is out of range: it is {rois_num.tolist()}, but there are {len(scores)} boxes")
        indices, ends = np.arange(scores.size).reshape(scores.shape), np.cumsum(rois_num)
        images = [(scores[a:b].T, indices[a:b].T) for a, b in zip(ends - rois_num, ends, strict=True)]
    found = []
    for image in images:
        parts = [Found(np.empty(0, np.intp), np.empty(0, scores.dtype), np.empty(0, np.intp))]
        for label, (score, index) in enumerate(zip(*image, strict=True)):
            if label != background_label:
                above = np.flatnonzero(score > np.float32(score_threshold))
                best = above[best_first(score[above], nms_top_k)]
                kept_score, kept_index = suppress(score[best], index[best])
                parts.append(Found(np.full(len(kept_index), label), kept_score, kept_index))
        found.append(Found(*map(np.concatenate, zip(*parts, strict=True))))
    return found


def tabulate(boxes: Array, images: Sequence[Found]) -> tuple[Array, Array, Array]:
    """Rows of label, score and box; the index of each row's box; and the number of rows of each image."""
    rows = [np.column_stack([found.label, found.score, boxes[found.box]]) for found in images]
    index = np.concatenate([np.empty(0), *(found.box for found in images)]).astype(np.int32)
    out = np.concatenate([np.empty((0, 6)), *rows]).astype(boxes.dtype)
    return out, index[:, None], np.array(list(map(len, rows)), np.int32)
