"""The shape of each kind of TensorRT layer's result, in symbols. With these, a converter needs no rule of its own."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from trtx._ir import sizes
from trtx._ir.sizes import Dim
from trtx._ir.types import Array
from trtx._net.tensorrt import trt


class Known(NamedTuple):
    """A tensor inside a network. `elements` has the dtype `object`, and is set if sizes and constants decide them."""

    shape: tuple[Dim, ...]
    elements: Array | None = None


class Unproven(Exception):
    """The data decides a size, or no rule does."""


Rule = Callable[..., Sequence[Dim]]
RULES: dict[str, Rule] = {}
_CLASSES = {
    "ACTIVATION": "IActivationLayer",
    "CONSTANT": "IConstantLayer",
    "CUMULATIVE": "ICumulativeLayer",
    "ELEMENTWISE": "IElementWiseLayer",
    "UNARY": "IUnaryLayer",
}
_AS_FIRST_INPUT = (
    "ACTIVATION", "CAST", "CONDITIONAL_INPUT", "CUMULATIVE", "DEQUANTIZE", "IDENTITY", "LRN", "NORMALIZATION",
    "QUANTIZE", "RAGGED_SOFTMAX", "RECURRENCE", "REVERSE_SEQUENCE", "ROTARY_EMBEDDING", "SCALE", "SCATTER", "SOFTMAX",
    "UNARY",
)  # fmt: skip


def kind_of(layer: Any) -> str:
    """Also makes the layer's own properties readable."""
    kind: str = trt.ILayer.type.fget(layer).name  # a pooling layer has a `type` of its own
    if kind in _CLASSES:
        layer.__class__ = getattr(trt, _CLASSES[kind])
    return kind


def integers(layer: Any, name: str, given: Known | None) -> list[Any]:
    """Sizes that an input gives or, where that is not set, a property."""
    if given is None:
        return [int(size) for size in getattr(layer, name)]
    if given.elements is None:
        raise Unproven
    return list(given.elements.flat)


def is_set(dims: Any) -> bool:
    """TensorRT-RTX 1.4 gives a property that is not set a length of -1, which `len` refuses. Later ones give None."""
    return dims is not None and dims.__len__() >= 0


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def _rule(kind: str, class_name: str) -> Callable[[Rule], Rule]:
    _CLASSES[kind] = class_name
    return lambda rule: RULES.setdefault(kind, rule)


def _broadcast_size(a: Dim, b: Dim) -> Any:
    if a is b or b == 1 or (isinstance(a, int) and a != 1):
        return a
    if isinstance(b, int) or a == 1:
        return b
    return sizes.where(sizes.equal(a, 1), b, a)


def _broadcast(*shapes: Sequence[Dim]) -> list[Dim]:
    return [reduce(_broadcast_size, along) for along in zip(*shapes, strict=True)]


RULES.update(dict.fromkeys(_AS_FIRST_INPUT, lambda layer, x, *_: x.shape))
RULES.update(
    dict.fromkeys(("ELEMENTWISE", "SELECT", "PARAMETRIC_RELU"), lambda layer, *xs: _broadcast(*(x.shape for x in xs)))
)


@_rule("SHUFFLE", "IShuffleLayer")
def _shuffle(layer: Any, x: Known, wanted: Known | None = None) -> list[Dim]:
    shape = [x.shape[layer.first_transpose[axis]] for axis in range(len(x.shape))]
    if wanted is not None or is_set(layer.reshape_dims):
        shape = _reshaped(shape, integers(layer, "reshape_dims", wanted), copies=layer.zero_is_placeholder)
    return [shape[layer.second_transpose[axis]] for axis in range(len(shape))]


def _reshaped(have: Sequence[Dim], wanted: list[Dim], *, copies: bool) -> list[Dim]:
    for axis, (size, old) in enumerate(zip(wanted, have if copies else (), strict=False)):
        wanted[axis] = sizes.where(sizes.equal(size, 0), old, size)
    if all(sizes.bounds_of(size)[0] >= 0 for size in wanted):
        return wanted
    taken = reduce(sizes.multiply, (sizes.where(sizes.less(size, 0), 1, size) for size in wanted), 1)
    rest = sizes.floor_divide(reduce(sizes.multiply, have, 1), taken)
    return [sizes.where(sizes.less(size, 0), rest, size) for size in wanted]


@_rule("SQUEEZE", "ISqueezeLayer")
def _squeeze(layer: Any, x: Known, axes: Known) -> list[Dim]:
    gone = {axis % len(x.shape) for axis in integers(layer, "axes", axes)}
    return [size for axis, size in enumerate(x.shape) if axis not in gone]


@_rule("UNSQUEEZE", "IUnsqueezeLayer")
def _unsqueeze(layer: Any, x: Known, axes: Known) -> list[Dim]:
    ones, old = integers(layer, "axes", axes), iter(x.shape)
    rank = len(x.shape) + len(ones)
    return [1 if axis in ones or axis - rank in ones else next(old) for axis in range(rank)]


@_rule("CONCATENATION", "IConcatenationLayer")
def _concatenation(layer: Any, *parts: Known) -> list[Dim]:
    return [
        reduce(sizes.add, along) if axis == layer.axis else along[0]
        for axis, along in enumerate(zip(*(part.shape for part in parts), strict=True))
    ]


@_rule("SLICE", "ISliceLayer")
def _slice(layer: Any, x: Known, *given: Known | None) -> list[Dim]:
    _, size, _, _, axes = (*given, *[None] * 5)[:5]
    chosen = integers(layer, "axes", axes) if axes is not None or is_set(layer.axes) else range(len(x.shape))
    new = {axis % len(x.shape): count for axis, count in zip(chosen, integers(layer, "shape", size), strict=True)}
    return [new.get(axis, old) for axis, old in enumerate(x.shape)]


@_rule("PADDING", "IPaddingLayer")
def _padding(layer: Any, x: Known) -> list[Dim]:
    added = [before + after for before, after in zip(layer.pre_padding_nd, layer.post_padding_nd, strict=True)]
    return [size + more for size, more in zip(x.shape, [0] * (len(x.shape) - len(added)) + added, strict=True)]


@_rule("FILL", "IFillLayer")
def _fill(layer: Any, size: Known | None = None, *_: Known | None) -> list[Dim]:
    return integers(layer, "shape", size)


@_rule("RESIZE", "IResizeLayer")
def _resize(layer: Any, x: Known, size: Known | None = None) -> list[Dim]:
    if size is not None or is_set(layer.shape):
        return integers(layer, "shape", size)
    return [
        old * int(scale) if scale.is_integer() else sizes.to_integer(sizes.to_float(old) * np.float32(scale))
        for old, scale in zip(x.shape, map(float, layer.scales), strict=True)
    ]


@_rule("REDUCE", "IReduceLayer")
def _reduce(layer: Any, x: Known) -> list[Dim]:
    axes = axes_of(layer.axes)
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if layer.keep_dims or axis not in axes]


@_rule("TOPK", "ITopKLayer")
def _top_k(layer: Any, x: Known, k: Known | None = None) -> list[Dim]:
    count = layer.k if k is None else integers(layer, "k", k)[0]
    return [count if axis in axes_of(layer.axes) else size for axis, size in enumerate(x.shape)]


@_rule("GATHER", "IGatherLayer")
def _gather(layer: Any, x: Known, indices: Known) -> Sequence[Dim]:
    shared = layer.num_elementwise_dims
    if layer.mode.name == "ELEMENT":
        return indices.shape
    if layer.mode.name == "ND":
        return [*indices.shape[:-1], *x.shape[shared + indices.shape[-1] :]]
    batch = _broadcast(x.shape[:shared], indices.shape[:shared])
    return [*batch, *x.shape[shared : layer.axis], *indices.shape[shared:], *x.shape[layer.axis + 1 :]]


@_rule("ONE_HOT", "IOneHotLayer")
def _one_hot(layer: Any, indices: Known, values: Known, depth: Known) -> list[Dim]:
    axis = layer.axis % (len(indices.shape) + 1)
    return [*indices.shape[:axis], *integers(layer, "depth", depth), *indices.shape[axis:]]


@_rule("MATRIX_MULTIPLY", "IMatrixMultiplyLayer")
def _matrix_multiply(layer: Any, a: Known, b: Known) -> list[Dim]:
    batches, kept = [], []
    for operand, how, outer in ((a, layer.op0.name, 0), (b, layer.op1.name, 1)):
        batches.append(operand.shape[: -1 if how == "VECTOR" else -2])
        kept += [] if how == "VECTOR" else [operand.shape[-2:][outer ^ (how == "TRANSPOSE")]]
    return [*_broadcast(*batches), *kept]


@_rule("EINSUM", "IEinsumLayer")
def _einsum(layer: Any, *operands: Known) -> list[Dim]:
    terms, arrow, result = layer.equation.replace(" ", "").partition("->")
    if not arrow or "." in terms:
        raise Unproven
    letters = zip(terms.replace(",", ""), (size for operand in operands for size in operand.shape), strict=True)
    named: dict[str, Dim] = {}
    for letter, size in letters:
        named[letter] = _broadcast_size(named.get(letter, 1), size)
    return [named[letter] for letter in result]


@_rule("GRID_SAMPLE", "IGridSampleLayer")
def _grid_sample(layer: Any, x: Known, grid: Known) -> list[Dim]:
    return [*x.shape[:2], *grid.shape[1:-1]]


def _window_axes(
    layer: Any, x: Known, kernel: Sequence[int], dilation: Sequence[int]
) -> list[tuple[Dim, int, int, int]]:
    """The size, the window's reach, the stride and the padding of each spatial axis."""
    columns = zip(
        x.shape[-len(kernel) :], kernel, dilation, layer.stride_nd, layer.pre_padding, layer.post_padding, strict=True
    )
    return [(size, 1 + gap * (taps - 1), stride, before + after) for size, taps, gap, stride, before, after in columns]


def _window_counts(layer: Any, x: Known, kernel: Sequence[int], dilation: Sequence[int]) -> list[Dim]:
    mode, axes = layer.padding_mode.name, _window_axes(layer, x, kernel, dilation)
    if mode.startswith("SAME"):
        return [(size + (stride - 1)) // stride for size, _, stride, _ in axes]
    up = mode == "EXPLICIT_ROUND_UP"
    return [(size + (padding - reach + stride + up * (stride - 1))) // stride for size, reach, stride, padding in axes]


@_rule("CONVOLUTION", "IConvolutionLayer")
def _convolution(layer: Any, x: Known, *_: Known | None) -> list[Dim]:
    counts = _window_counts(layer, x, tuple(layer.kernel_size_nd), tuple(layer.dilation_nd))
    return [*x.shape[: -len(counts) - 1], layer.num_output_maps, *counts]


@_rule("POOLING", "IPoolingLayer")
def _pooling(layer: Any, x: Known) -> list[Dim]:
    window = tuple(layer.window_size_nd)
    return [*x.shape[: -len(window)], *_window_counts(layer, x, window, [1] * len(window))]


@_rule("DECONVOLUTION", "IDeconvolutionLayer")
def _deconvolution(layer: Any, x: Known, *_: Known | None) -> list[Dim]:
    same = layer.padding_mode.name.startswith("SAME")
    axes = _window_axes(layer, x, tuple(layer.kernel_size_nd), tuple(layer.dilation_nd))
    counts = [size * stride + (0 if same else reach - stride - padding) for size, reach, stride, padding in axes]
    return [*x.shape[: -len(counts) - 1], layer.num_output_maps, *counts]


@_rule("ITERATOR", "IIteratorLayer")
def _iterator(layer: Any, x: Known) -> list[Dim]:
    return [size for axis, size in enumerate(x.shape) if axis != layer.axis]


@_rule("LOOP_OUTPUT", "ILoopOutputLayer")
def _loop_output(layer: Any, x: Known, length: Known | None = None) -> Sequence[Dim]:
    if length is None:
        return x.shape
    return [*x.shape[: layer.axis], *integers(layer, "length", length), *x.shape[layer.axis :]]


@_rule("CONDITIONAL_OUTPUT", "IIfConditionalOutputLayer")
def _conditional_output(layer: Any, then: Known, otherwise: Known) -> Sequence[Dim]:
    if then.shape != otherwise.shape:
        raise Unproven
    return then.shape
