"""Convolutions as TensorRT layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtx import Net, Size, Tensor, trt
from trtx.ext import BFLOAT16, balance_filter
from trtx_conv import any_filter, any_shape, narrow_groups, pieces
from trtx_conv.geometry import (
    BAD_EXTRA,
    TOO_SMALL,
    Axis,
    channels_last,
    extra_limit,
    extra_sizes,
    output_channels,
    spatial_axes,
)

_SMALL_FILTER = 1 << 16
_FEW_CHANNELS = 8


def convolve(
    net: Net, input: Tensor, filter: Tensor, bias: Tensor | None = None, *, groups: int, data_format: str, **window: Any
) -> Tensor:
    if -1 in filter.shape:
        return _by_any_filter(net, input, filter, bias, groups, data_format, window)
    x, channels = _channels_first(input, filter, groups, data_format, transposed=False)
    axes = spatial_axes(x.sizes[2:], filter.shape[2:], **window)
    before, after = [axis.before for axis in axes], [axis.after for axis in axes]
    if groups == 1 and _is_small_product(x, filter, [*before, *after]):
        y = _product(net, x, filter, bias)
        return y.moveaxis(1, -1) if channels_last(data_format) else y
    if (exact := filter.value) is not None and (balanced := balance_filter(exact, filter.dtype)) is not exact:
        filter = net.constant(balanced, filter.dtype)
    pointwise = groups == 1 and set(filter.shape[2:]) == {1}
    if pointwise and filter.shape[1] < _FEW_CHANNELS and x.dtype != np.float32:
        # TensorRT-RTX 1.6 unrolls these into products, and gets those wrong if a broadcast one follows.
        x, filter = _more_channels(net, x), _more_channels(net, filter)
    padding: dict[str, Any] = {}
    if _fixed([*before, *after]):
        padding = {"pre_padding": before, "post_padding": after}
        for axis in axes:
            if (least := axis.reach - axis.before - axis.after) > 1:
                net.require(axis.size > least - 1, TOO_SMALL)
    elif all(axis.kernel >= axis.stride for axis in axes):  # else TensorRT's padding could be negative
        padding = {"padding_mode": trt.PaddingMode.SAME_UPPER}
    else:
        x = _window(net, x, [-pad for pad in before], [axis.size + axis.before + axis.after for axis in axes])
    apart = _shrinks_to_a_pixel(input, filter, data_format, window, lambda axis: axis.convolved)
    fused = None if apart else bias
    as_product = pointwise and _unpadded([*before, *after]) and any_shape.is_wanted(x, filter)

    def layer(x: Tensor, filter: Tensor, groups: int, bias: Tensor | None = None) -> Tensor:
        if as_product:
            return any_shape.pointwise(net, x, filter, bias, axes)
        if narrow_groups.is_wanted(x, filter, groups):
            return _biased(narrow_groups.convolve(x, filter, groups, layer), bias)
        return _add(
            net, net.raw.add_convolution_nd, x, filter, bias, filter.shape[0], axes, num_groups=groups, **padding
        )

    if pieces.is_wanted(net, filter, groups):
        abreast = 1 if as_product else pieces.abreast([x.size(0), channels, *(axis.convolved for axis in axes)])
        y = _biased(pieces.convolve(x, filter, layer, abreast), fused)
    else:
        y = layer(x, filter, groups, fused)
    if apart:
        y = _biased(_window(net, y, [0] * len(axes), y.sizes[2:]), bias)
    return y.moveaxis(1, -1) if channels_last(data_format) else y


def convolve_transposed(
    net: Net,
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    groups: int,
    data_format: str,
    output_padding: Sequence[int],
    output_size: Sequence[int],
    **window: Any,
) -> Tensor:
    if -1 in filter.shape:
        return _by_any_filter(net, input, filter, bias, groups, data_format, window, (output_padding, output_size))
    x, channels = _channels_first(input, filter, groups, data_format, transposed=True)
    axes = spatial_axes(x.sizes[2:], filter.shape[2:], **window)
    before, after = [axis.before for axis in axes], []
    for axis, extra in zip(axes, extra_sizes(axes, output_padding, output_size), strict=True):
        net.require((extra > -1) & (extra < extra_limit(axis, output_size)), BAD_EXTRA)
        after.append(axis.after - extra)
        if not _fixed([cut := axis.before + after[-1]]) or cut >= axis.reach:
            net.require(axis.spread > cut, TOO_SMALL)
    by_phases = len(axes) == 2 and any_shape.is_wanted(x, filter)
    strided, dilated = max(axis.stride for axis in axes) > 1, max(axis.dilation for axis in axes) > 1
    steps = axes
    # Phases fill a filter up to whole strides with zeros, which turn an infinity into NaN where it does not reach. In
    # fp16 that does no harm, since such a call is answered again in fp32. A convolution for each size of filter would
    # need no zeros, but TensorRT-RTX 1.6 joins those wrongly.
    spoils = by_phases and net.precision != "fp16" and any(axis.kernel % axis.stride for axis in axes)
    if spoils or (dilated and strided):  # TensorRT-RTX refuses dilations with strides
        x, steps = _spaced(net, x, [axis.stride for axis in axes]), [replace(axis, stride=1) for axis in axes]
    if net.dtype == BFLOAT16 and not by_phases:  # nor has it this layer in bfloat16
        x, filter, bias = x.to(np.float32), filter.to(np.float32), None if bias is None else bias.to(np.float32)
    add = net.raw.add_deconvolution_nd
    # In 3-d, TensorRT-RTX 1.6 may find no kernel for a dynamic, strided layer that it has fused with what follows.
    apart = by_phases or (dilated and strided) or (len(axes) == 3 and -1 in x.shape and strided)
    apart |= _shrinks_to_a_pixel(input, filter, data_format, window, lambda a: a.spread - a.before - a.after)
    if _fixed([*before, *after]) and min(after) >= 0 and not apart:
        y = _add(net, add, x, filter, bias, channels, axes, num_groups=groups, pre_padding=before, post_padding=after)
    else:
        sizes = output_size or [axis.spread - axis.before - cut for axis, cut in zip(axes, after, strict=True)]
        if by_phases:
            y = _by_phases(net, x, filter, groups, steps)
        else:
            y = _add(net, add, x, filter, None, channels, steps, num_groups=groups)
        y = _biased(_window(net, y, before, sizes), bias)  # the appended elements get it too
    return y.moveaxis(1, -1) if channels_last(data_format) else y


def _by_any_filter(
    net: Net,
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    groups: int,
    data_format: str,
    window: Mapping[str, Any],
    extras: tuple[Sequence[int], Sequence[int]] | None = None,
) -> Tensor:
    """`extras` are the `output_padding` and the `output_size` of a transposed convolution."""
    _check_ranks(input, filter)
    x = input.moveaxis(-1, 1) if channels_last(data_format) else input
    any_filter.check_channels(net, x, filter, groups, transposed=extras is not None)
    axes = spatial_axes(x.sizes[2:], filter.sizes[2:], **window)
    if extras is None:
        sizes, starts = [axis.convolved for axis in axes], [-axis.before for axis in axes]
    else:
        sizes, starts = [], [axis.before + 1 - axis.reach for axis in axes]
        for axis, extra in zip(axes, extra_sizes(axes, *extras), strict=True):
            net.require((extra > -1) & (extra < extra_limit(axis, extras[1])), BAD_EXTRA)
            sizes.append(axis.spread - axis.before - axis.after + extra)
        x, filter = _spaced(net, x, [axis.stride for axis in axes]), any_filter.turned(filter, groups)
        axes = [replace(axis, stride=1) for axis in axes]
    for size in sizes:
        net.require(size > 0, TOO_SMALL)
    if extras is not None or not _unpadded([pad for axis in axes for pad in (axis.before, axis.after)]):
        x = _window(net, x, starts, [(size - 1) * a.stride + a.reach for size, a in zip(sizes, axes, strict=True)])
    y = _biased(any_filter.convolve(net, x, filter, groups, axes, sizes), bias)
    return y.moveaxis(1, -1) if channels_last(data_format) else y


def _by_phases(net: Net, x: Tensor, filter: Tensor, groups: int, axes: Sequence[Axis]) -> Tensor:
    """A transposed convolution with nothing cut off, and zeros appended up to a whole stride."""
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    plain = net.constant(any_shape.phase_filter(filter.constant("the filter"), strides, groups), x.dtype)
    paddings = [(taps - 1) * dilation for taps, dilation in zip(plain.shape[2:], dilations, strict=True)]
    window = {"strides": [1, 1], "dilations": dilations, "paddings": paddings, "padding_algorithm": "EXPLICIT"}
    return any_shape.interleaved(convolve(net, x, plain, None, groups=groups, data_format="NCHW", **window), strides)


def _shrinks_to_a_pixel(
    input: Tensor, filter: Tensor, data_format: str, window: Mapping[str, Any], output_size: Callable[[Axis], int]
) -> bool:
    """Whether the output is dynamic, and can be one pixel of one image, which is the shape of a bias.

    TensorRT-RTX 1.6 may then not broadcast a bias that it has fused, even at larger shapes. A slice keeps them apart.
    """
    batch, *sizes = input.min_shape
    axes = spatial_axes(sizes[:-1] if channels_last(data_format) else sizes[1:], filter.shape[2:], **window)
    return -1 in input.shape and max(batch, *map(output_size, axes)) <= 1


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.reshape([y.shape[1], *[1] * (y.ndim - 2)])


def _is_small_product(x: Tensor, filter: Tensor, paddings: Sequence[Size]) -> bool:
    one_pixel = {*x.shape[2:], *filter.shape[2:]} == {1} and _unpadded(paddings)
    return one_pixel and math.prod(filter.shape) <= _SMALL_FILTER


def _product(net: Net, x: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
    """A convolution of one pixel, as in a squeeze-and-excite block: as a reduction it fuses with its neighbours."""
    (channels, inner), batch = filter.shape[:2], x.size(0)
    terms = x.to(np.float32).reshape([batch, 1, inner]) * filter.to(np.float32).reshape([1, channels, inner])
    y = net.reduce(terms, trt.ReduceOperation.SUM, [2])
    y = y if bias is None else y + bias.to(np.float32).reshape([1, channels])
    return y.reshape([batch, channels, *x.shape[2:]])


def _more_channels(net: Net, x: Tensor) -> Tensor:
    extra = _FEW_CHANNELS - x.shape[1]
    if x.value is not None:
        return net.constant(np.pad(x.value, [(0, 0), (0, extra), *[(0, 0)] * (x.ndim - 2)]))
    return net.concat([x, net.full([x.size(0), extra, *x.sizes[2:]], 0.0, x.dtype)], 1)


def _spaced(net: Net, x: Tensor, strides: Sequence[int]) -> Tensor:
    """With zeros after each element, up to a stride. Zeros in the filter instead would turn an infinity into NaN."""
    for index, stride in enumerate(strides, 2):
        if stride > 1:
            before, size, after = x.sizes[:index], x.size(index), x.sizes[index + 1 :]
            gaps = net.full([*before, size, stride - 1, *after], 0.0, x.dtype)
            x = net.concat([x.unsqueeze(index + 1), gaps], index + 1).reshape([*before, size * stride, *after])
    return x


def _fixed(sizes: Sequence[Size]) -> bool:
    return not any(isinstance(size, Tensor) for size in sizes)


def _unpadded(paddings: Sequence[Size]) -> bool:
    return _fixed(paddings) and not any(paddings)


def _check_ranks(x: Tensor, filter: Tensor) -> None:
    if x.ndim != filter.ndim or x.ndim < 4:
        raise ValueError(f"the input has rank {x.ndim} and the filter {filter.ndim}: both must have 4, or 5 in 3-d")


def _channels_first(
    x: Tensor, filter: Tensor, groups: int, data_format: str, *, transposed: bool
) -> tuple[Tensor, int]:
    """The input as TensorRT takes it, and the number of output channels."""
    _check_ranks(x, filter)
    x = x.moveaxis(-1, 1) if channels_last(data_format) else x
    channels = output_channels(x.shape[1], filter.shape, groups, transposed=transposed)
    if x.shape[1] < 0:  # TensorRT has to know them when it builds
        x = x.reshape([x.size(0), filter.shape[0] if transposed else filter.shape[1] * groups, *x.sizes[2:]])
    return x, channels


def _add(
    net: Net,
    add: Callable[..., Any],
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    channels: int,
    axes: Sequence[Axis],
    **properties: Any,
) -> Tensor:
    """The layer holds its filter and bias where it can, and else takes them as inputs."""
    operands = [filter, None if bias is None else bias.reshape([channels])]
    held = [None if operand is None or x.dtype == BFLOAT16 else operand.value for operand in operands]
    layer = add(x.raw, channels, filter.shape[2:], *(net.weights(value, x.dtype) for value in held))
    for index, (operand, value) in enumerate(zip(operands, held, strict=True), 1):
        if operand is not None and value is None:
            layer.set_input(index, operand.raw)
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    return net.layer(layer, stride_nd=strides, dilation_nd=dilations, **properties)


def _window(net: Net, x: Tensor, starts: Sequence[Size], sizes: Sequence[Size]) -> Tensor:
    """A part of the spatial axes, with zeros where it reaches beyond them."""
    layer = net.raw.add_slice(x.raw, [0] * x.ndim, [1] * x.ndim, [1] * x.ndim)
    return net.layer(
        layer, mode=trt.SampleMode.FILL, start=(1, [0, 0, *starts]), shape=(2, [x.size(0), x.size(1), *sizes])
    )
