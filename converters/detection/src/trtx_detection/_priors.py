"""Ops that lay the same few boxes over every cell of a feature map. They read only their inputs' sizes."""

import math
from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, converter
from trtx.ext import Apart, Measures


def _check(variances: Sequence[float], *maps: Array | Tensor) -> None:
    if any(tensor.ndim != 4 for tensor in maps):
        raise ValueError("its inputs must be [N, C, H, W]")
    if len(variances) != 4:
        raise ValueError(f"variances must be four numbers, not {list(variances)}")


def _corners(extents: Sequence[tuple[float, float]]) -> Array:
    """Boxes of these widths and heights around the origin."""
    if not extents:
        raise ValueError("it needs at least one size and one aspect ratio")
    half = np.array(extents, np.float64) / 2
    return np.concatenate([-half, half], 1)


def _grid(height: int, width: int) -> Array:
    """[H, W, 1, 4], holding each cell's column, row, column and row."""
    return np.tile(np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1), 2)[:, :, None]


def _grid_layers(net: Net, height: Size, width: Size) -> Tensor:
    columns = net.arange(width, net.dtype).reshape([1, width, 1, 1]) * np.array([1.0, 0.0, 1.0, 0.0])
    return columns + net.arange(height, net.dtype).reshape([height, 1, 1, 1]) * np.array([0.0, 1.0, 0.0, 1.0])


def _anchors(sizes: Sequence[float], ratios: Sequence[float], stride: Sequence[float], offset: float) -> Array:
    """The anchors of the first cell."""
    if len(stride) != 2 or min(*stride, *ratios) <= 0:
        raise ValueError("stride must be a width and a height, and like aspect_ratios positive")
    extents = []
    for ratio in np.array(ratios, np.float32):  # a half can round either way, so round what Paddle rounds
        width = math.floor(float(np.sqrt(np.float32(stride[0] * stride[1]) / ratio)) + 0.5)
        height = math.floor(float(np.float32(width) * ratio) + 0.5)
        extents += [(size / stride[0] * width - 1, size / stride[1] * height - 1) for size in sizes]
    return np.asarray(_corners(extents) + offset * (np.tile(stride, 2) - 1))


def anchor_generator_reference(
    input: Array,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Array, Array]:
    _check(variances, input)
    anchors = _anchors(anchor_sizes, aspect_ratios, stride, offset) + _grid(*input.shape[2:]) * np.tile(stride, 2)
    return anchors.astype(input.dtype), np.full(anchors.shape, variances, input.dtype)


def _anchor_examples(draw: Draw) -> dict[str, object]:
    return {
        "input": draw.tensor(draw.shape(4, 4)),
        "anchor_sizes": draw.choice([32.0], [16.0, 40.0]),
        "aspect_ratios": draw.choice([1.0], [0.5, 1.0, 2.0], [1.5, 0.3]),
        "variances": draw.choice([1.0, 1.0, 1.0, 1.0], [0.1, 0.2, 0.3, 0.4]),
        "stride": [draw.choice(16.0, 8.0, 5.0), draw.choice(16.0, 4.0)],
        "offset": draw.choice(0.5, 0.0),
    }


@converter(
    "anchor_generator",
    reference=anchor_generator_reference,
    outputs=("Anchors", "Variances"),
    wide=("Anchors", "Variances"),
    examples=_anchor_examples,
    traits=[Measures(), Apart.first_axis("Input", "Image")],
)
def anchor_generator(
    net: Net,
    input: Tensor,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float],
    offset: float,
) -> tuple[Tensor, Tensor]:
    _check(variances, input)
    first, height, width = _anchors(anchor_sizes, aspect_ratios, stride, offset), input.size(2), input.size(3)
    anchors = _grid_layers(net, height, width) * np.tile(stride, 2) + first
    return anchors, net.constant(variances, net.dtype).expand([height, width, len(first), 4])


def _priors(
    min_sizes: Sequence[float], max_sizes: Sequence[float], ratios: Sequence[float], *, flip: bool, max_second: bool
) -> Array:
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise ValueError("max_sizes must be empty, or as many as min_sizes")
    if any(number <= 0 for number in (*min_sizes, *max_sizes, *ratios)):
        raise ValueError("sizes and aspect_ratios must be positive")
    distinct = [1.0]
    for ratio in ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in distinct):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    extents = []
    for index, size in enumerate(min_sizes):
        shapes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in distinct]
        if max_sizes:
            side = math.sqrt(size * max_sizes[index])
            shapes.insert(1 if max_second else len(shapes), (side, side))
        extents += shapes
    return _corners(extents)


def prior_box_reference(
    input: Array,
    image: Array,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Array, Array]:
    _check(variances, input, image)
    priors = _priors(min_sizes, max_sizes, aspect_ratios, flip=flip, max_second=min_max_aspect_ratios_order)
    cells, pixels = (np.tile([tensor.shape[3], tensor.shape[2]], 2) for tensor in (input, image))
    step = np.tile([step_w, step_h], 2) if step_w and step_h else pixels / cells
    boxes = ((_grid(*input.shape[2:]) + offset) * step + priors) / pixels
    return (boxes.clip(0, 1) if clip else boxes).astype(input.dtype), np.full(boxes.shape, variances, input.dtype)


def _prior_examples(draw: Draw) -> dict[str, object]:
    count = draw.integer(1, 2)
    return {
        "input": draw.tensor([1, 2, draw.size(), draw.size()]),
        "image": draw.tensor([1, 3, draw.size(8, 30), draw.size(8, 30)]),
        "min_sizes": [2.0, 5.0][:count],
        "max_sizes": [6.0, 9.0][: draw.choice(0, count)],
        "aspect_ratios": draw.choice([1.0], [2.0], [2.0, 0.5, 1.0, 3.0]),
        "variances": [0.1, 0.2, 0.3, 0.4],
        "flip": draw.boolean(),
        "clip": draw.boolean(),
        "step_w": draw.choice(0.0, 4.0),
        "step_h": draw.choice(0.0, 3.0),
        "offset": draw.choice(0.5, 0.25),
        "min_max_aspect_ratios_order": draw.boolean(),
    }


@converter(
    "prior_box",
    reference=prior_box_reference,
    outputs=("Boxes", "Variances"),
    wide=("Boxes", "Variances"),
    examples=_prior_examples,
    traits=[Measures(), Apart.first_axis("Input", "Image")],
)
def prior_box(
    net: Net,
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Tensor, Tensor]:
    _check(variances, input, image)
    priors = _priors(min_sizes, max_sizes, aspect_ratios, flip=flip, max_second=min_max_aspect_ratios_order)
    height, width = input.size(2), input.size(3)
    cells, pixels = (net.vector([tensor.size(3), tensor.size(2)] * 2).to(net.dtype) for tensor in (input, image))
    step = np.tile([step_w, step_h], 2) if step_w and step_h else pixels / cells
    boxes = ((_grid_layers(net, height, width) + offset) * step + priors) / pixels
    if clip:
        boxes = net.minimum(net.maximum(boxes, 0), 1)
    return boxes, net.constant(variances, net.dtype).expand([height, width, len(priors), 4])
