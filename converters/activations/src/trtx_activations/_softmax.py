"""Activations along an axis."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import WITHIN_ONE, Competes, Computes, Peak, Smooth, forms
from trtx_activations._common import exact, in_fp32

_FLOOR = -64.0  # Paddle raises a logit that is further below the largest to this
_ALONG_AXIS = Competes(lambda x, *, axis: axis)
_LOG_OF_MOST = 44.0  # no row has more than 2**63 elements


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
    traits=[Smooth(), Peak(lambda x: _LOG_OF_MOST - _FLOOR), _ALONG_AXIS],
)
def log_softmax(net: Net, x: Tensor, *, axis: int) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        shifted = net.maximum(x - net.reduce(x, trt.ReduceOperation.MAX, [x.axis(axis)], keepdims=True), _FLOOR)
        total = net.reduce(net.unary(shifted, trt.UnaryOperation.EXP), trt.ReduceOperation.SUM, [axis], keepdims=True)
        return shifted - net.unary(total, trt.UnaryOperation.LOG)

    return in_fp32(x, formula)


CONVERTERS = [softmax, log_softmax]
