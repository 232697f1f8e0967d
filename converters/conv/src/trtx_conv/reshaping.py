"""Rewrites that give convolutions shapes which suit tensor cores: these read channels in groups of eight.

They add weights of zero, which turn an infinity into NaN where it has no say. So they are for fp16, in which a call
that meets an infinity is answered again in fp32.
"""

import numpy as np

from trtx import Array, Op
from trtx.ext import Editor, Filter, Layout, Pointwise, Term, rewrite
from trtx_conv.geometry import spatial_axes

_GROUP = 8
_WINDOW = ("strides", "paddings", "dilations", "padding_algorithm")


def _plain_filter(editor: Editor, op: Op) -> Filter | None:
    """That of an image's convolution with one group, in fp16."""
    result, filter = editor.value(op.writes[0]), editor.filter(op)
    in_fp16 = editor.settings.precision == "fp16" and result.dtype == np.float32
    return filter if in_fp16 and result.layout == Layout.CHANNELS_FIRST and filter and filter.groups == 1 else None


def _convolved(editor: Editor, x: Term, weights: Array, bias: Array | None, **attrs: object) -> Term:
    inputs = {"Input": x, "Filter": weights, "Bias": bias if bias is not None and bias.any() else None}
    return editor.call("conv2d", inputs, **attrs)["Output"]


def _activation(editor: Editor, name: str) -> Op | None:
    """A pointwise op of one tensor that writes this one, for one reader."""
    op = editor.feeder(name, Pointwise)
    return op if op and len(op.reads) == len(op.writes) == 1 and editor.type(op.reads[0]) == editor.type(name) else None


@rewrite("conv2d", late=True)
def fold_stem_stride(editor: Editor, op: Op) -> str | None:
    """A convolution of stride 2 over a few channels becomes one of stride 1 over blocks of 2x2 pixels."""
    (x,), attrs, filter = op.inputs["Input"], editor.attrs(op), _plain_filter(editor, op)
    if not filter or filter.inputs > _GROUP // 2:
        return None
    sizes = editor.type(x).shape[2:]
    if any(size < 0 or size % 2 for size in sizes):
        return "Its input's height and width must be fixed and even."
    axes = spatial_axes(sizes, filter.taps, **{name: attrs[name] for name in _WINDOW})
    if any((axis.stride, axis.dilation) != (2, 1) for axis in axes):
        return "It needs strides of 2 and no dilation."
    # Zero taps make the window begin and end on the edges of blocks.
    zeros = [(axis.before % 2, (axis.before + axis.kernel) % 2) for axis in axes]
    weights = np.pad(filter.weights.reshape(-1, filter.inputs, *filter.taps), [(0, 0), (0, 0), *zeros])
    height, width = (size // 2 for size in weights.shape[2:])
    weights = weights.reshape(-1, filter.inputs, height, 2, width, 2).transpose(0, 1, 3, 5, 2, 4)
    paddings = []
    for axis, taps in zip(axes, (height, width), strict=True):
        before = (axis.before + 1) // 2
        paddings += [before, axis.convolved + taps - 1 - axis.size // 2 - before]
    if min(paddings) < 0:
        return "Its windows stop short of the input's last block."
    blocks = editor[x].op("pixel_unshuffle", downscale_factor=2)
    weights = weights.reshape(-1, 4 * filter.inputs, height, width)
    return editor.build([op], {op.writes[0]: _convolved(editor, blocks, weights, filter.bias, paddings=paddings)})


@rewrite("conv2d_transpose", late=True)
def upsample_last(editor: Editor, op: Op) -> str | None:
    """A transposed convolution to a few channels, whose windows just touch, is a 1x1 one and a pixel shuffle.

    One such before it joins in, so that both work at the small size, as in the head of a text detector.
    """
    if not (filter := _plain_filter(editor, op)) or filter.outputs >= _GROUP:
        return None
    if (weights := _by_place(editor, op, filter)) is None:
        return "Its windows must be squares that just touch, with no padding."
    (source,), old = op.inputs["Input"], [op]
    x, activation = editor[source], _activation(editor, source)
    before = activation and editor.feeder(activation.reads[0], op.type)
    early = before and _plain_filter(editor, before)
    if (
        activation
        and before
        and early
        and early.taps == (2, 2)
        and (first := _by_place(editor, before, early)) is not None
    ):
        old += [activation, before]
        x = _pointwise(editor, editor[before.inputs["Input"][0]], first, early).op(activation.type, **activation.attrs)
        # Each of the first one's 2x2 places feeds only its own block of the result.
        channels, factor, _, inner = weights.shape
        weights = np.einsum("oijc,ya,xb->oyixjcab", weights, np.eye(2), np.eye(2))
        weights = weights.reshape(channels, 2 * factor, 2 * factor, 4 * inner)
    image = _pointwise(editor, x, weights, filter).op("pixel_shuffle", upscale_factor=weights.shape[1])
    return editor.build(old, {op.writes[0]: image})


def _by_place(editor: Editor, op: Op, filter: Filter) -> Array | None:
    """The weights as [out, row, column, in], if each input pixel fills a square of its own."""
    attrs = editor.attrs(op)
    if attrs["output_size"] or any(attrs["output_padding"]) or max(attrs["dilations"]) > 1:
        return None
    if attrs["padding_algorithm"] == "SAME" or any(attrs["paddings"]):
        return None
    if len({*filter.taps, *attrs["strides"]}) > 1 or filter.taps[0] == 1:
        return None
    return np.moveaxis(filter.weights.reshape(filter.outputs, filter.inputs, *filter.taps), 1, -1)


def _pointwise(editor: Editor, x: Term, weights: Array, filter: Filter) -> Term:
    flat = weights.reshape(-1, weights.shape[3], 1, 1)
    return _convolved(editor, x, flat, None if filter.bias is None else filter.bias.repeat(len(flat) // filter.outputs))


@rewrite("conv2d", late=True)
def pad_channels(editor: Editor, second: Op) -> str | None:
    """The channels between two convolutions are filled up to whole groups, with filters of zeros."""
    (between,) = second.inputs["Input"]
    activation = _activation(editor, between)
    first = editor.feeder(activation.reads[0] if activation else between, "conv2d")
    if not first or not (early := _plain_filter(editor, first)) or not (late := _plain_filter(editor, second)):
        return None
    if early.outputs < _GROUP or not (extra := -early.outputs % _GROUP) or early.bias is None:
        return None
    if editor.type(between).shape[2:] == (1, 1):
        return "A convolution of one pixel is computed as a reduction, which needs no whole groups."
    if activation and not np.isfinite(
        editor.evaluate(activation, {activation.reads[0]: np.zeros(1, np.float32)})[between]
    ):
        return f"{activation} is not finite at zero."
    more_outputs = np.pad(early.weights, [(0, 0), (0, extra), (0, 0), (0, 0)])
    wide = editor.refiltered(first, first.inputs["Input"][0], more_outputs, np.pad(early.bias, (0, extra)))
    wide = wide.op(activation.type, **activation.attrs) if activation else wide
    result = editor.refiltered(second, wide, np.pad(late.weights, [(0, 0), (0, 0), (0, extra), (0, 0)]), late.bias)
    return editor.build([first, *filter(None, [activation]), second], {second.writes[0]: result})
