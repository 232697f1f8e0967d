"""Activations along an axis, and the loss that is computed with them."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import WITHIN_ONE, Apart, Competes, Computes, Peak, Smooth, forms
from trtx_activations._common import exact, in_fp32

_FLOOR = -64.0  # Paddle raises a logit that is further below the largest to this
_ALONG_AXIS = Competes(lambda x, *, axis: axis)
_LOG_OF_MOST = 44.0  # no row has more than 2**63 elements
_WORST_LOSS = 1e20  # what Paddle takes for the loss of a probability of zero
_BAD_LABEL = "a label is out of range: it must be a class, or ignore_index"


def _shifted(x: Array, axis: int) -> Array:
    x = np.atleast_1d(exact(x))
    shifted: Array = np.maximum(x - x.max(axis, keepdims=True, initial=-np.inf), _FLOOR)
    return shifted


def softmax_reference(x: Array, *, axis: int = -1) -> Array:
    powers = np.exp(_shifted(x, axis))
    return np.reshape(powers / powers.sum(axis, keepdims=True), x.shape)


def log_softmax_reference(x: Array, *, axis: int = -1) -> Array:
    shifted = _shifted(x, axis)
    return np.reshape(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), x.shape)


def examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape()
    return {"x": draw.tensor(shape), "axis": draw.axis(max(len(shape), 1))}


@converter(
    "softmax",
    reference=softmax_reference,
    examples=examples,
    numerics="bounded",
    traits=[
        Smooth(),
        WITHIN_ONE,
        _ALONG_AXIS,
        Computes(lambda x, *, axis: forms.Softmax("X", axis % x.ndim) if x.ndim else None),
    ],
)
def softmax(net: Net, x: Tensor, *, axis: int) -> Tensor:
    return net.softmax(x, axis)


@converter(
    "log_softmax",
    reference=log_softmax_reference,
    examples=examples,
    numerics="bounded",
    traits=[Smooth(), Peak(lambda x: _LOG_OF_MOST - _FLOOR), _ALONG_AXIS, Apart.but(lambda x, *, axis: [axis])],
)
def log_softmax(net: Net, x: Tensor, *, axis: int) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        shifted = net.maximum(x - net.reduce(x, trt.ReduceOperation.MAX, [x.axis(axis)], keepdims=True), _FLOOR)
        total = net.reduce(net.unary(shifted, trt.UnaryOperation.EXP), trt.ReduceOperation.SUM, [axis], keepdims=True)
        return shifted - net.unary(total, trt.UnaryOperation.LOG)

    return in_fp32(x, formula)


def cross_entropy_reference(
    logits: Array,
    label: Array,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Array, Array]:
    if use_softmax:
        shares, losses = softmax_reference(logits, axis=axis), -log_softmax_reference(logits, axis=axis)
    else:
        shares, losses = logits, np.minimum(-np.log(exact(logits)), _WORST_LOSS)
    if soft_label:
        return shares, (losses * label.reshape(logits.shape)).sum(axis, keepdims=True)
    label = label.reshape(losses.take([0], axis).shape).astype(np.int64)
    classes = np.where(label == ignore_index, 0, label)
    if ((classes < 0) | (classes >= logits.shape[axis])).any():
        raise ValueError(_BAD_LABEL)
    return shares, np.where(label == ignore_index, 0, np.take_along_axis(losses, classes, axis))


def _cross_entropy_examples(draw: Draw) -> dict[str, object]:
    shape, classes, soft_label, use_softmax = draw.shape(2, 3), draw.integer(1, 6), draw.boolean(), not draw.boolean()
    axis = draw.axis(len(shape))
    shape[axis] = classes
    logits = draw.tensor(shape, low=-8, high=8) if use_softmax else draw.tensor(shape, low=0.01, high=1)
    if soft_label:
        label = draw.tensor(shape, low=0, high=1)
    else:
        shape[axis] = 1
        label = draw.tensor(shape, draw.choice("int64", "int32"), low=0, high=classes - 1)
    modes = {"soft_label": soft_label, "use_softmax": use_softmax, "ignore_index": draw.choice(-100, 0)}
    return {"logits": logits, "label": label, "axis": axis, **modes}


@converter(
    "softmax_with_cross_entropy",
    reference=cross_entropy_reference,
    outputs=("Softmax", "Loss"),
    examples=_cross_entropy_examples,
    wide=("Loss",),
    traits=[Smooth()],
)
def softmax_with_cross_entropy(
    net: Net, logits: Tensor, label: Tensor, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> tuple[Tensor, Tensor]:
    axis, wide = logits.axis(axis), logits.to(np.float32)
    if use_softmax:
        shares, losses = net.softmax(logits, axis), -log_softmax(net, wide, axis=axis)
    else:
        shares, losses = logits, net.where(net.equal(wide, 0), _WORST_LOSS, -net.unary(wide, trt.UnaryOperation.LOG))
    if soft_label:
        terms = losses * label.reshape(logits.sizes)
        return shares, net.reduce(terms, trt.ReduceOperation.SUM, [axis], keepdims=True)
    label = label.to(np.int64).reshape([*logits.sizes[:axis], 1, *logits.sizes[axis + 1 :]])
    ignored, is_class = net.equal(label, ignore_index), (label > -1) & (label < logits.size(axis))
    net.check(ignored | is_class, _BAD_LABEL)
    classes = net.where(is_class, label, 0).to(np.int32)
    picked = net.layer(net.raw.add_gather_v2(losses.raw, classes.raw, trt.GatherMode.ELEMENT), axis=axis)
    return shares, net.where(ignored, 0.0, picked)


CONVERTERS = [softmax, log_softmax, softmax_with_cross_entropy]
