"""Decodes a YOLO head into boxes and class scores.

X is [N, A(5+C), H, W]: for each anchor tx, ty, tw, th, objectness and the classes. With `iou_aware`, A channels of IoU
come first. The results have a row for each anchor, row and column.
"""

import math
from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import Apart, Peak, Smooth

_SIZES = "ImgSize must be [batch, 2]: a height and a width for each image of X"


def _count_anchors(x: Array | Tensor, anchors: Sequence[int], class_num: int, *, iou_aware: bool) -> int:
    if not anchors or len(anchors) % 2:
        raise ValueError(f"anchors must be pairs of a width and a height, not {list(anchors)}")
    if class_num < 1:
        raise ValueError(f"class_num must be positive, not {class_num}")
    count = len(anchors) // 2
    channels = count * (5 + iou_aware + class_num)
    if x.ndim != 4 or x.shape[1] not in (channels, -1):
        raise ValueError(f"X must be [N, {channels}, H, W] for {count} anchors and {class_num} classes")
    return count


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x.astype(np.float64))))


def yolo_box_reference(
    x: Array,
    img_size: Array,
    *,
    anchors: Sequence[int] = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Array, Array]:
    count = _count_anchors(x, anchors, class_num, iou_aware=iou_aware)
    batch, _, height, width = x.shape
    if img_size.shape != (batch, 2):
        raise ValueError(_SIZES)
    cells = np.moveaxis(x[:, count * iou_aware :].reshape(batch, count, 5 + class_num, height, width), 2, -1)
    confidence = _sigmoid(cells[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * _sigmoid(x[:, :count, ..., None]) ** iou_aware_factor
    dropped = confidence.astype(np.float32) < np.float32(conf_thresh)

    image = img_size[:, ::-1].reshape(batch, 1, 1, 1, 2)
    step = image / [width, height]
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    centre = (grid + _sigmoid(cells[..., :2]) * scale_x_y - (scale_x_y - 1) / 2) * step
    half = (
        np.exp(cells[..., 2:4].astype(np.float64)) * np.reshape(anchors, (count, 1, 1, 2)) * step / downsample_ratio / 2
    )
    low, high = centre - half, centre + half
    if clip_bbox:
        low, high = np.fmax(low, 0), np.fmin(high, image - 1)

    boxes = np.where(dropped, 0, np.concatenate([low, high], -1))
    scores = np.where(dropped, 0, confidence * _sigmoid(cells[..., 5:]))
    rows = count * height * width
    return boxes.reshape(batch, rows, 4).astype(x.dtype), scores.reshape(batch, rows, class_num).astype(x.dtype)


def _examples(draw: Draw) -> dict[str, object]:
    count, classes, iou_aware, batch = draw.integer(1, 3), draw.integer(1, 9), draw.boolean(), draw.size(1, 3)
    shape = [batch, count * (5 + iou_aware + classes), draw.size(), draw.size(1, 8)]
    return {
        # The confidence jumps at the threshold: a step of 1/4 keeps it at least 1e-4 from those below.
        "x": draw.tensor(shape, low=-2, high=1, step=0.25),
        "img_size": draw.tensor([batch, 2], "int32", low=8, high=40),
        "anchors": [draw.integer(1, 16) for _ in range(2 * count)],
        "class_num": classes,
        "conf_thresh": draw.choice(0.01, 0.4, 0.6),
        "downsample_ratio": draw.choice(32, 16),
        "clip_bbox": draw.boolean(),
        "scale_x_y": draw.choice(1.0, 1.05, 2.0),
        "iou_aware": iou_aware,
        "iou_aware_factor": draw.choice(0.5, 0.25),
    }


@converter(
    "yolo_box",
    reference=yolo_box_reference,
    outputs=("Boxes", "Scores"),
    wide=("Boxes",),
    examples=_examples,
    traits=[Smooth(), Peak(lambda x, img_size: (math.inf, 1)), Apart.first_axis("X", "ImgSize")],
)
def yolo_box(
    net: Net,
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Tensor, Tensor]:
    def sigmoid(logits: Tensor) -> Tensor:
        return net.activation(logits, trt.ActivationType.SIGMOID)

    count = _count_anchors(x, anchors, class_num, iou_aware=iou_aware)
    batch, channels, height, width = x.sizes
    if img_size.ndim != 2:
        raise ValueError(_SIZES)
    net.require(net.equal(img_size.size(0), batch) & net.equal(img_size.size(1), 2), _SIZES)
    net.require(net.equal(channels, count * (5 + iou_aware + class_num)), "X's channels do not fit anchors and classes")
    heads = x.slice(1, count, count * (5 + class_num)) if iou_aware else x
    cells = heads.reshape([batch, count, 5 + class_num, height, width]).moveaxis(2, -1)
    confidence = sigmoid(cells.slice(-1, 4, 1))
    if iou_aware:
        iou = sigmoid(x.slice(1, 0, count).unsqueeze(-1))
        confidence = confidence ** (1 - iou_aware_factor) * iou**iou_aware_factor
    dropped = confidence < conf_thresh

    image = img_size.to(net.dtype).slice(1, 1, 2, -1).reshape([batch, 1, 1, 1, 2])
    step = image / net.vector([width, height]).to(net.dtype)
    columns = net.arange(width, net.dtype).reshape([1, width, 1]) * np.array([1.0, 0.0])
    grid = columns + net.arange(height, net.dtype).reshape([height, 1, 1]) * np.array([0.0, 1.0])
    offset = sigmoid(cells.slice(-1, 0, 2))
    centre = (grid - (scale_x_y - 1) / 2 + (offset if scale_x_y == 1 else offset * scale_x_y)) * step
    half_anchors = np.reshape(anchors, (count, 1, 1, 2)) / downsample_ratio / 2
    half = net.unary(cells.slice(-1, 2, 2), trt.UnaryOperation.EXP) * half_anchors * step
    low, high = centre - half, centre + half
    if clip_bbox:
        low, high = net.maximum(low, 0), net.minimum(high, image - 1)

    # A selection, because a product would turn an overflowing cell into NaN.
    boxes = net.where(dropped, 0, net.concat([low, high], -1))
    scores = net.where(dropped, 0, confidence * sigmoid(cells.slice(-1, 5, class_num)))
    rows = count * height * width
    return boxes.reshape([batch, rows, 4]), scores.reshape([batch, rows, class_num])
