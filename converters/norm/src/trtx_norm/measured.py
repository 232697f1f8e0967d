"""Norms that take their statistics from the data, always in fp32."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, TensorType, converter, trt
from trtx.ext import Apart, Carries, Computes, Peak, Smooth, forms
from trtx_norm.channels import channel_axis, per_channel

T = TypeVar("T", Array, Tensor)


def _standardized(x: Array, first: int, epsilon: float) -> Array:
    axes = tuple(range(first, x.ndim))
    centred = x - x.mean(axes, np.float64, keepdims=True)
    y: Array = centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)
    return y


def _standardize(net: Net, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = x - net.reduce(x, trt.ReduceOperation.AVG, axes, keepdims=True)
    variance = net.reduce(centred * centred, trt.ReduceOperation.AVG, axes, keepdims=True)
    return centred / net.unary(variance + epsilon, trt.UnaryOperation.SQRT)


def _normalize(
    net: Net, x: Tensor, first: int, scale: Tensor | None, bias: Tensor | None, sizes: Sequence[Size], epsilon: float
) -> Tensor:
    """Standardize over the axes from `first` on, then apply a scale and a bias that are given these sizes."""
    x = x.to(np.float32)
    scale, bias = (None if values is None else values.to(np.float32).reshape(sizes) for values in (scale, bias))
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) < len(sizes) or max(x.shape[first:]) < 2:  # TensorRT's layer refuses what can be a single element
        y = _standardize(net, x, range(first, x.ndim), epsilon)
        y = y if scale is None else y * scale
        return y if bias is None else y + bias
    scale = net.constant(np.ones(fixed), np.float32) if scale is None else scale
    bias = net.constant(np.zeros(fixed), np.float32) if bias is None else bias
    # The second version differs only for groups, which are not used here.
    add = getattr(net.raw, "add_normalization_v2", None) or net.raw.add_normalization
    return net.layer(add(x.raw, scale.raw, bias.raw, (1 << x.ndim) - (1 << first)), epsilon=epsilon)


def _by_channel(x: T, scale: T | None, bias: T | None, axis: int = 1) -> T:
    if scale is not None:
        x = x * scale.reshape(per_channel(x.shape, axis, scale.shape))
    return x if bias is None else x + bias.reshape(per_channel(x.shape, axis, bias.shape))


def by_batch_reference(x: Array, scale: Array | None, bias: Array | None, axis: int, epsilon: float) -> Array:
    """A batch norm by the batch's own statistics. As in Paddle, one value for each channel is left as it is."""
    if x.size == x.shape[axis]:
        return x
    y = np.moveaxis(_standardized(np.moveaxis(x, axis, 0), 1, epsilon), 0, axis)
    return _by_channel(y, scale, bias, axis).astype(x.dtype)


def by_batch(net: Net, x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int, epsilon: float) -> Tensor:
    others = [index for index in range(x.ndim) if index != axis]
    several, x = any(x.min_shape[index] > 1 for index in others), x.to(np.float32)
    y = _by_channel(_standardize(net, x, others, epsilon), scale, bias, axis)
    return y if several else net.where(net.equal(math.prod(x.size(index) for index in others), 1), x, y)


def _example(draw: Draw, shape: Sequence[int], count: int) -> dict[str, object]:
    # Coarse steps keep a variance either zero or far above rounding errors.
    vectors = {name: draw.weight([count], low=-2, high=2) if draw.boolean() else None for name in ("scale", "bias")}
    return {"x": draw.tensor(shape, low=-8, high=8, step=0.5), "epsilon": draw.choice(1e-3, 5e-4), **vectors}


def _first_axis(rank: int, begin_norm_axis: int) -> int:
    if not 0 <= begin_norm_axis < rank:
        raise ValueError(f"begin_norm_axis {begin_norm_axis} is out of range for a tensor of rank {rank}")
    return begin_norm_axis


def layer_norm_reference(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> Array:
    y = _standardized(x, _first_axis(x.ndim, begin_norm_axis), epsilon)
    y = y if scale is None else y * scale.reshape(x.shape[begin_norm_axis:])
    return (y if bias is None else y + bias.reshape(x.shape[begin_norm_axis:])).astype(x.dtype)


def _peak(sizes: Sequence[int], scale: float | None, bias: float | None) -> float:
    """No element lies further from the mean than the square root of their number, in standard deviations."""
    return (math.inf if -1 in sizes else math.sqrt(math.prod(sizes))) * (1 if scale is None else scale) + (bias or 0)


_LAYER_PEAK = Peak(lambda x, scale, bias, *, begin_norm_axis: _peak(x.type.shape[begin_norm_axis:], scale, bias))
_SAMPLE_PEAK = Peak(lambda x, scale, bias: _peak(x.type.shape[1:], scale, bias))


def _layer_norm_example(draw: Draw) -> dict[str, object]:
    outer, inner = draw.shape(1, 2), [draw.integer(1, 6) for _ in range(draw.integer(1, 3))]
    return {**_example(draw, [*outer, *inner], math.prod(inner)), "begin_norm_axis": len(outer)}


def _layer_norm_form(
    x: TensorType, scale: TensorType | None, bias: TensorType | None, *, epsilon: float, begin_norm_axis: int
) -> forms.Normalize | None:
    size = max([x.shape[-1], *(math.prod(one.shape) for one in (scale, bias) if one)])
    if begin_norm_axis != x.ndim - 1 or size < 0:
        return None
    factors = np.ones(size, np.float32) if scale is None else scale.value
    shifts = np.zeros(size, np.float32) if bias is None else bias.value
    if factors is None or shifts is None:
        return None
    return forms.Normalize("X", begin_norm_axis, epsilon, factors.ravel(), shifts.ravel())


@converter(
    "layer_norm",
    reference=layer_norm_reference,
    outputs=("Y",),
    ignores=("Mean", "Variance"),
    examples=_layer_norm_example,
    numerics="bounded",
    traits=[
        Smooth(),
        Carries(),
        _LAYER_PEAK,
        Computes(_layer_norm_form),
        Apart(lambda *inputs, begin_norm_axis: {"X": range(begin_norm_axis)}),
    ],
)
def layer_norm(
    net: Net, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    first = _first_axis(x.ndim, begin_norm_axis)
    sizes = [1 if axis < first else x.size(axis) for axis in range(x.ndim)]
    return _normalize(net, x, first, scale, bias, sizes, epsilon)


_BAD_GROUPS = "groups must be positive and divide the number of channels"


def group_norm_reference(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Array:
    axis = channel_axis(x.ndim, data_layout)
    x = np.moveaxis(x, axis, 1)
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(_BAD_GROUPS)
    y = _standardized(x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), 2, epsilon).reshape(x.shape)
    return np.moveaxis(_by_channel(y, scale, bias), 1, axis).astype(x.dtype)


def _group_norm_example(draw: Draw) -> dict[str, object]:
    groups, layout, shape = draw.integer(1, 3), draw.choice("NCHW", "NHWC"), draw.shape(1, 4)
    channels = groups * draw.integer(1, 3)
    shape.insert(channel_axis(len(shape) + 1, layout), channels)
    return {**_example(draw, shape, channels), "groups": groups, "data_layout": layout}


@converter(
    "group_norm",
    reference=group_norm_reference,
    outputs=("Y",),
    ignores=("Mean", "Variance"),
    examples=_group_norm_example,
    numerics="bounded",
    traits=[Smooth(), Carries(), _SAMPLE_PEAK, Apart.first_axis("X")],
)
def group_norm(
    net: Net, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, groups: int, epsilon: float, data_layout: str
) -> Tensor:
    axis = channel_axis(x.ndim, data_layout)
    x = x.moveaxis(axis, 1)
    net.require(groups > 0 and net.equal(x.size(1) % groups, 0), _BAD_GROUPS)
    grouped = x.reshape([x.size(0), groups, math.prod(x.sizes[1:]) // groups])  # -1 would not do for an empty batch
    y = _normalize(net, grouped, 2, None, None, [1, groups, 1], epsilon)
    y = _by_channel(y.reshape(x.sizes), scale, bias)
    return y.moveaxis(1, axis)


def instance_norm_reference(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5
) -> Array:
    channels = x.shape[channel_axis(x.ndim, "NCHW")]
    return group_norm_reference(x, scale, bias, groups=channels, epsilon=epsilon)


def _instance_norm_example(draw: Draw) -> dict[str, object]:
    channels = draw.integer(1, 4)
    return _example(draw, [draw.size(), channels, *draw.shape(1, 3)], channels)


@converter(
    "instance_norm",
    reference=instance_norm_reference,
    outputs=("Y",),
    ignores=("SavedMean", "SavedVariance"),
    examples=_instance_norm_example,
    numerics="bounded",
    traits=[Smooth(), Carries(), _SAMPLE_PEAK, Apart.first_axis("X")],
)
def instance_norm(net: Net, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float) -> Tensor:
    channels = x.size(channel_axis(x.ndim, "NCHW"))
    if x.ndim == 2:
        return _normalize(net, x.unsqueeze(2), 2, scale, bias, [1, channels, 1], epsilon).squeeze(2)
    return _normalize(net, x, 2, scale, bias, [1, channels, *[1] * (x.ndim - 2)], epsilon)
