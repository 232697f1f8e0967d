"""Norms that divide by a sum of squares, which is taken in fp32."""

import math

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import Apart, Magnitude, Peak, Smooth
from trtx_norm.channels import channel_axis


def _half_window(n: int) -> int:
    if n < 1 or not n % 2:
        raise ValueError(f"n must be positive and odd, not {n}")
    return n // 2


def lrn_reference(
    x: Array, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "AnyLayout"
) -> Array:
    axis = channel_axis(x.ndim, data_format)
    padded = np.pad(np.square(x, dtype=np.float64), [(_half_window(n) * (i == axis),) * 2 for i in range(x.ndim)])
    sums = np.lib.stride_tricks.sliding_window_view(padded, n, axis).sum(-1)
    y: Array = x * (k + alpha * sums) ** -beta
    return y.astype(x.dtype)


def _lrn_example(draw: Draw) -> dict[str, object]:
    return {
        "x": draw.tensor(draw.shape(4, 4), low=-20, high=20),
        "n": draw.choice(1, 3, 5),
        "k": draw.real(0.5, 2),
        "alpha": draw.choice(1e-4, 0.1),
        "beta": draw.real(0.25, 1),
        "data_format": draw.choice("NCHW", "NHWC", "AnyLayout"),
    }


def _lrn_peak(x: float, *, k: float, alpha: float, beta: float) -> float:
    return x / math.pow(k, beta) if k > 0 and alpha >= 0 and beta >= 0 else math.inf


@converter(
    "lrn",
    reference=lrn_reference,
    ignores=("MidOut",),
    examples=_lrn_example,
    numerics="bounded",
    traits=[Smooth(), Peak(_lrn_peak), Apart.first_axis("X")],
)
def lrn(net: Net, x: Tensor, *, n: int, k: float, alpha: float, beta: float, data_format: str) -> Tensor:
    axis, x = channel_axis(x.ndim, data_format), x.to(np.float32)
    squares = x * x
    if half := _half_window(n):
        zeros = net.full([*x.sizes[:axis], half, *x.sizes[axis + 1 :]], 0.0, np.float32)
        squares = net.concat([zeros, squares, zeros], axis)
    first, *others = (squares.slice(axis, start, x.size(axis)) for start in range(n))
    return x * (sum(others, first) * alpha + k) ** -beta


def norm_reference(x: Array, *, axis: int, epsilon: float = 1e-10, is_test: bool = False) -> tuple[Array, Array]:
    length = np.sqrt(np.square(x, dtype=np.float64).sum(axis, keepdims=True) + epsilon)
    return (x / length).astype(x.dtype), length.astype(x.dtype)


def _norm_example(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1, 4)
    x = draw.tensor(shape, low=-300, high=300, step=0.25)
    return {"x": x, "axis": draw.axis(len(shape)), "epsilon": draw.choice(1e-10, 0.5)}


def _norm_peaks(x: Magnitude, *, axis: int, epsilon: float) -> tuple[float, float]:
    count = x.type.shape[axis]
    return 1, math.inf if count < 0 else math.sqrt(count * x * x + abs(epsilon))


@converter(
    "norm",
    reference=norm_reference,
    outputs=("Out", "Norm"),
    examples=_norm_example,
    numerics="bounded",
    traits=[Smooth(), Peak(_norm_peaks), Apart.but(lambda x, *, axis: [axis])],
)
def norm(net: Net, x: Tensor, *, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    x = x.to(np.float32)
    squares = net.reduce(x * x, trt.ReduceOperation.SUM, [axis], keepdims=True)
    length = net.unary(squares + epsilon, trt.UnaryOperation.SQRT)
    return x / length, length
