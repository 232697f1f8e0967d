"""Views of what convolutions, products, pools and resizes give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trtx import Array, Op
from trtx.ext import Filter, Value, forms
from trtx_fused.nodes import (
    POINT,
    Apply,
    Average,
    Constant,
    Dense,
    Depthwise,
    Extent,
    Framed,
    Node,
    Resize,
    Unfold,
    padded,
    rounded,
)
from trtx_fused.sizes import Sizes, Unfit
from trtx_fused.stems import as_stem
from trtx_fused.views import View, axis_of, kinds, picked

_MOST_EXPANDED_WEIGHTS = 1 << 20
_MOST_REPEATED_WEIGHTS = 1 << 14
_LARGEST_HALF = 65504


@dataclass(frozen=True)
class Blocks:
    """An image whose blocks of pixels have been moved into its channels. Only a convolution can read it."""

    view: View
    factors: tuple[int, int]


def _channels_first(axis: int) -> list[int]:
    return [0, axis % 4, *(one for one in (1, 2, 3) if one != axis % 4)]


def _image(node: Node, lanes: Array, result: Value, axis: int) -> View:
    order = _channels_first(axis)
    axes = tuple(axis_of(kind, result.shape[one]) for kind, one in zip("nchw", order, strict=True))
    return View(node, axes, lanes.reshape([lanes.size] * (lanes.size > 1))).transposed(np.argsort(order).tolist())


def _is_image(view: View, axis: int) -> bool:
    if len(view.axes) != 4:
        return False
    batch, channels, rows, columns = (kinds(view.axes[one]) for one in _channels_first(axis))
    return batch in ("", "n") and not channels.strip("c") and rows.rstrip("c") in "h" and columns.rstrip("c") in "w"


def unshuffled(op: Op, sizes: Sizes, view: View) -> View:
    """If some of its channels stand for pixels, the view of a node that has those pixels."""
    for axis in (1, 3) if any(kinds(one).startswith(("hc", "wc")) for one in view.axes) else ():
        if _is_image(view, axis):
            return as_image(op, sizes, view, axis).transposed(np.argsort(_channels_first(axis)).tolist())
    return view


def as_image(op: Op, sizes: Sizes, view: View, axis: int) -> View:
    """The view of a node whose pixels are the tensor's, with the channels first."""
    if not _is_image(view, axis):
        raise Unfit("its input is no batch of images, or their pixels have been moved")
    view = view.transposed(_channels_first(axis))
    view, node = view.narrowed(op), view.node
    factors = tuple(math.prod(f.size for f in one if f.kind == "c") for one in view.axes[2:])
    if factors == (1, 1):
        return view
    by_place = view.lanes.reshape(-1, math.prod(factors)).T
    places, count = by_place.shape
    source = view.node
    in_order = np.arange(places)[:, None] * rounded(count) + np.arange(count)
    if source.lanes != places * rounded(count) or not np.array_equal(by_place, in_order):
        source = picked(op, source, np.concatenate([padded(row) for row in by_place]))
    shape = view.shape
    h, w = (sizes.linear(*given) for given in zip(shape[2:], node.extent[1:], factors, strict=True))
    unfolded = Unfold(op, Extent(node.extent.n, h, w), rounded(count), (source,), (factors[0], factors[1]))
    return _image(unfolded, np.arange(count), Value(np.dtype(np.float16), tuple(shape)), 1)


def _slid(sizes: Sizes, node: Node, window: forms.Window, result: Value, axis: int, least: int = 0) -> Extent:
    if min(window.before) < 0:
        raise Unfit("it crops its input")
    found = []
    for at, one in enumerate(_channels_first(axis)[2:]):
        reach, stride = (window.sizes[at] - 1) * window.dilations[at] + 1, window.strides[at]
        offset = window.before[at] + window.after[at] - reach + stride
        found.append(sizes.linear(result.shape[one], node.extent[1 + at], 1, offset, stride, least))
    return Extent(node.extent.n, *found)


def _biased(node: Node, bias: Array | None, outputs: Array) -> Node:
    if bias is None or not bias.any():
        return node
    shift = Constant(node.op, Extent(1, 1, 1), node.lanes, (), bias.astype(np.float32)[outputs])
    return Apply(node.op, node.extent, node.lanes, (node, shift), "{0} + {1}", [node, shift])


def multiplied(op: Op, view: View, filter: Filter) -> View:
    """Where other axes hold channels too, the matrix is repeated along a diagonal."""
    axis = filter.axis % len(view.axes)
    rows = (view := view.narrowed(op)).rows_along(axis)
    if filter.groups > 1 or rows.shape[1] != filter.inputs:
        raise Unfit("it has groups")
    weights, bias, count = filter.weights, filter.bias, len(rows)
    if count > 1:
        if weights.size * count**2 > _MOST_REPEATED_WEIGHTS:
            raise Unfit("it sums over a small part of the channels")
        weights = np.kron(np.eye(count), weights[0, :, :, 0])[None, :, :, None]
        bias = None if bias is None else np.tile(bias, count)
    lanes = np.arange(count * filter.outputs)
    outputs = padded(lanes)
    node = Dense(op, view.node.extent, len(outputs), (view.node,), POINT, weights, rows.ravel(), outputs)
    return view.with_rows(axis, _biased(node, bias, outputs), lanes.reshape(count, -1))


def convolved(op: Op, sizes: Sizes, given: View | Blocks, filter: Filter, window: forms.Window, result: Value) -> View:
    if isinstance(given, Blocks):
        filter, window = _over_pixels(filter, window, given.factors)
    view = given.view if isinstance(given, Blocks) else given
    if window == POINT and not _is_image(view, filter.axis):
        return multiplied(op, view, filter)
    view = as_image(op, sizes, view, filter.axis)
    if filter.transposed:
        return _spread(op, sizes, view, filter, window, result)
    view, window = _unframed(view, window)
    extent = _slid(sizes, view.node, window, result, filter.axis)
    groups, each, inputs, _ = filter.weights.shape
    if inputs == 1 and groups > 1:
        if each > 1:
            view = view.with_channels(1, view.node, view.lanes.ravel().repeat(each)).picked(op)
        channels = view.by_lane(np.arange(filter.outputs).reshape(view.lanes.shape))
        taps = filter.weights.reshape(filter.outputs, -1)
        apart = Depthwise(op, extent, view.node.lanes, (view.node,), window, taps, channels)
        return _image(_biased(apart, filter.bias, channels), view.lanes, result, filter.axis)
    block = math.lcm(inputs, 16) if groups > 1 and each == inputs else 0
    if block and not filter.inputs % block and block < filter.inputs:
        view = view.plain(op)
    elif groups > 1 and filter.weights.size * groups > _MOST_EXPANDED_WEIGHTS:
        raise Unfit("its groups do not fill runs of 16 channels")
    else:
        block = 0
    source, outputs = view.node, padded(np.arange(filter.outputs))
    if window.sizes == (1, 1) and window.strides != (1, 1) and not any((*window.before, *window.after)):
        source = Resize(op, extent, source.lanes, (source,), "nearest", False, tuple(map(float, window.strides)))
        window = POINT
    node = Dense(op, extent, len(outputs), (source,), window, filter.weights, view.lanes.ravel(), outputs, block)
    node = as_stem(node, sizes)
    return _image(_biased(node, filter.bias, outputs), np.arange(filter.outputs), result, filter.axis)


def _unframed(view: View, window: forms.Window) -> tuple[View, forms.Window]:
    """A border of zeros is a convolution's own padding."""
    node = view.node
    if not isinstance(node, Framed) or node.value or min(*node.before, *node.after, *window.before, *window.after) < 0:
        return view, window
    before, after = (
        tuple(map(sum, zip(*pairs, strict=True)))
        for pairs in ((window.before, node.before), (window.after, node.after))
    )
    return replace(view, node=node.sources[0]), replace(window, before=before, after=after)


def _over_pixels(filter: Filter, window: forms.Window, factors: tuple[int, int]) -> tuple[Filter, forms.Window]:
    """The convolution of an image that equals one of its blocks, without the taps that are zero throughout."""
    if filter.groups > 1 or filter.transposed or window.dilations != (1, 1) or filter.axis != 1:
        raise Unfit("it is no plain convolution")
    weights = filter.weights.reshape(filter.outputs, -1, *factors, *window.sizes).transpose(0, 1, 4, 2, 5, 3)
    weights = weights.reshape(*weights.shape[:2], window.sizes[0] * factors[0], -1)
    before, after, strides = (
        [one * factor for one, factor in zip(pair, factors, strict=True)]
        for pair in (window.before, window.after, window.strides)
    )
    for at in range(2):
        used = np.flatnonzero(weights.any((0, 1, 3 - at))).tolist() or [0]
        first, end = min(used[0], before[at]), used[-1] + 1
        before[at], after[at] = before[at] - first, after[at] - (weights.shape[2 + at] - end)
        weights = weights.take(range(first, end), 2 + at)
    unblocked = forms.Window(weights.shape[2:], tuple(strides), (1, 1), tuple(before), tuple(after))
    return replace(filter, weights=weights.reshape(1, *weights.shape[:2], -1)), unblocked


def _spread(op: Op, sizes: Sizes, view: View, filter: Filter, window: forms.Window, result: Value) -> View:
    """A transposed convolution is a plain one that gives each place in a block of the result channels of its own."""
    if filter.groups > 1 or window.dilations != (1, 1):
        raise Unfit("it is transposed, and has groups or gaps")
    weights = filter.weights.reshape(filter.outputs, filter.inputs, *window.sizes)
    before, after, taps = [], [], []
    for size, stride, start, end in zip(window.sizes, window.strides, window.before, window.after, strict=True):
        if size - start - end != stride or start < 0:
            raise Unfit("it does not multiply the image's size by its stride")
        low, high = max((size - 1 - start) // stride, 0), (start + stride - 1) // stride
        tap = np.arange(stride)[:, None] + start - stride * np.arange(-low, high + 1)
        taps.append(np.where((tap >= 0) & (tap < size), tap, size))
        before.append(low)
        after.append(high)
    weights = np.pad(weights, [(0, 0), (0, 0), (0, 1), (0, 1)])[:, :, taps[0]][..., taps[1]]
    plain = forms.Window((taps[0].shape[1], taps[1].shape[1]), (1, 1), (1, 1), tuple(before), tuple(after))
    places, count = math.prod(window.strides), filter.outputs
    weights = weights.transpose(2, 4, 0, 1, 3, 5).reshape(1, places * count, filter.inputs, -1)
    outputs = (np.arange(places)[:, None] * count + padded(np.arange(count))).ravel()
    node = Dense(op, view.node.extent, len(outputs), (view.node,), plain, weights, view.lanes.ravel(), outputs)
    lanes = np.arange(count)[:, None] + np.arange(places) * rounded(count)
    rows, columns = (view.axes[2 + at] + axis_of("c", window.strides[at]) for at in range(2))
    axes = (view.axes[0], axis_of("c", count), rows, columns)
    lanes = lanes.reshape([size for size in (count, *window.strides) if size > 1])
    blocks = as_image(op, sizes, View(_biased(node, filter.bias, outputs % count), axes, lanes), 1)
    for found, one in zip(blocks.node.extent[1:], _channels_first(filter.axis)[2:], strict=True):
        sizes.linear(result.shape[one], found)
    return _image(blocks.node, blocks.lanes, result, filter.axis)


def pooled(op: Op, sizes: Sizes, view: View, form: forms.Pool, result: Value) -> View:
    view = as_image(op, sizes, view, form.axis)
    common = op, _slid(sizes, view.node, form.window, result, form.axis, 1), view.node.lanes, (view.node,)
    if form.kind == "mean" and form.window.dilations != (1, 1):
        raise Unfit("its windows have gaps")
    node = Depthwise(*common, form.window) if form.kind == "max" else Average(*common, form.window, form.counts_padding)
    return _image(node, view.lanes, result, form.axis)


def framed(op: Op, sizes: Sizes, view: View, form: forms.Pad, shape: Sequence[Any]) -> View:
    if not abs(form.value) <= _LARGEST_HALF:
        raise Unfit("its border is beyond the range of fp16")
    axes, extent, widths = list(view.axes), view.node.extent._asdict(), {"h": (0, 0), "w": (0, 0)}
    for at, pair in enumerate(form.widths):
        if pair == (0, 0):
            continue
        if (kind := kinds(axes[at])) not in widths:
            raise Unfit("it pads or crops another axis than the rows or the columns")
        widths[kind], axes[at] = pair, axis_of(kind, shape[at])
        extent[kind] = sizes.linear(shape[at], extent[kind], 1, sum(pair))
    (top, bottom), (left, right) = widths.values()
    node = Framed(op, Extent(**extent), view.node.lanes, (view.node,), (top, left), (bottom, right), form.value)
    return View(node, tuple(axes), view.lanes)


def resized(op: Op, sizes: Sizes, view: View, form: forms.Resize, result: Value) -> View:
    view = as_image(op, sizes, view, form.axis)
    source, found = view.node, []
    for at, one in enumerate(_channels_first(form.axis)[2:]):
        size = sizes.known(result.shape[one])
        if size is None and form.scales:
            size = sizes.scaled(result.shape[one], source.extent[1 + at], form.scales[at])
        if size is None:
            raise Unfit("no tensor that the kernels know has the size of its result")
        found.append(size)
    steps = tuple(1 / scale for scale in form.scales) if form.scales and not form.corners else None
    node = Resize(op, Extent(source.extent.n, *found), source.lanes, (source,), form.mode, form.corners, steps)
    return _image(node, view.lanes, result, form.axis)
