"""Classic ops that common calls of Paddle's API export, and that are a short formula."""

import functools
import math
from collections.abc import Sequence

from trtx import Unsupported
from trtx.ext import is_float
from trtx_paddle._expansions.table import Table
from trtx_paddle._program import DTYPES
from trtx_paddle._value import BOOL, INT32, INT64, Value

EXPANSIONS = expansion = Table()
_FIRST_OF_SIZE_3 = 9  # how Paddle writes that no axis was given


@expansion()
def logit(x: Value, *, eps: float = 1e-6) -> Value:
    x = x.op("clip", min=eps, max=1 - eps) if eps else x
    return (x / (x * -1 + 1)).op("log")


@expansion()
def trunc(x: Value) -> Value:
    return x.op("abs").op("floor") * x.op("sign") if is_float(x.dtype) else x


@expansion(ignores=["Noise"])
def rrelu(x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3) -> Value:
    return x.op("leaky_relu", alpha=(lower + upper) / 2)


@expansion()
def swiglu(x: Value, y: Value | None = None) -> Value:
    if y is None:
        if not x.shape or x.shape[-1] < 0:
            raise Unsupported
        half, last = x.shape[-1] // 2, len(x.shape) - 1
        x, y = (x.op("slice", "Input", axes=[last], starts=[start], ends=[start + half]) for start in (0, half))
    return x.op("silu") * y


@expansion()
def maxout(x: Value, *, groups: int, axis: int = 1) -> Value:
    window = {"axes": [axis % 4], "ends": [2**31 - 1], "strides": [groups]}
    if not 0 < groups <= 1024:
        raise Unsupported
    parts = [x.op("strided_slice", "Input", starts=[start], **window) for start in range(groups)]
    return functools.reduce(lambda best, part: best.op("elementwise_max", Y=part), parts)


def _skipping_nan(op: str, x: Value, y: Value) -> Value:
    return x.compare("not_equal", x).where(y, y.compare("not_equal", y).where(x, x.op(op, Y=y)))


@expansion()
def elementwise_fmax(x: Value, y: Value) -> Value:
    return _skipping_nan("elementwise_max", x, y)


@expansion()
def elementwise_fmin(x: Value, y: Value) -> Value:
    return _skipping_nan("elementwise_min", x, y)


@expansion()
def elementwise_heaviside(x: Value, y: Value) -> Value:
    return x.op("abs").compare("less_equal", 0).where(y, x.compare("greater_than", 0).cast(x.dtype))


@expansion()
def atan2(x1: Value, x2: Value) -> Value:
    if not is_float(x1.dtype):
        raise Unsupported
    angle = x1.compare("equal", 0).where(0.0, (x1 / x2).op("atan"))
    half_turn = x1.compare("less_than", 0).where(x1.like(-math.pi), math.pi)
    return x2.compare("less_than", 0).where(angle + half_turn, angle)


@expansion()
def lerp(x: Value, y: Value, weight: Value) -> Value:
    return x + (y - x) * weight


@expansion()
def increment(x: Value, *, step: float = 1.0) -> Value:
    return x + step


@expansion()
def reduce_amax(x: Value, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False) -> Value:
    return x.op("reduce_max", dim=list(dim), keep_dim=keep_dim, reduce_all=reduce_all)


@expansion()
def reduce_amin(x: Value, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False) -> Value:
    return x.op("reduce_min", dim=list(dim), keep_dim=keep_dim, reduce_all=reduce_all)


@expansion()
def frobenius_norm(x: Value, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False) -> Value:
    return x.op("square").op("reduce_sum", dim=list(dim), keep_dim=keep_dim, reduce_all=reduce_all).op("sqrt")


@expansion()
def dist(x: Value, y: Value, *, p: float = 2.0) -> Value:
    return (x - y).reshape(-1).op("p_norm", porder=p, axis=0)


@expansion()
def dot(x: Value, y: Value) -> Value:
    return (x * y).op("reduce_sum", dim=[-1]).cast(x.dtype)


@expansion()
def mv(x: Value, vec: Value) -> Value:
    return x.op("matmul_v2", Y=vec)


@expansion()
def addmm(input: Value, x: Value, y: Value, *, Alpha: float = 1.0, Beta: float = 1.0) -> Value:
    return x.op("matmul_v2", Y=y) * Alpha + input * Beta


@expansion()
def bilinear_tensor_product(x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    out = (x.op("matmul_v2", Y=weight) * y).op("reduce_sum", dim=[-1]).op("transpose2", axis=[1, 0])
    return out + bias if bias else out


@expansion()
def multi_dot(x: list[Value]) -> Value:
    return functools.reduce(lambda product, factor: product.op("matmul_v2", Y=factor), x)


@expansion()
def cross(x: Value, y: Value, *, dim: int = _FIRST_OF_SIZE_3) -> Value:
    if dim == _FIRST_OF_SIZE_3:
        if 3 not in x.shape or -1 in x.shape[: x.shape.index(3)]:
            raise Unsupported
        dim = x.shape.index(3)

    def turned(value: Value) -> Value:
        return value.op("roll", shifts=[-1], axis=[dim])

    return turned(x * turned(y) - turned(x) * y)


@expansion()
def diagonal(input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    rank = len(input.shape)
    if rank < 2:
        raise Unsupported
    pair = [axis1 % rank, axis2 % rank]
    matrices = input.op("transpose2", axis=pair + [axis for axis in range(rank) if axis not in pair])
    row, column, sizes = max(-offset, 0), max(offset, 0), matrices.sizes()
    steps = _count((sizes.item(0) - row).op("elementwise_min", Y=sizes.item(1) - column))
    index = input.builder.add("stack", {"X": [steps + row, steps + column]}, INT64, "Y", axis=1)
    return matrices.op("gather_nd", Index=index).op("transpose2", axis=[*range(1, rank - 1), 0])


@expansion()
def trace(input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return diagonal(input, offset=offset, axis1=axis1, axis2=axis2).op("reduce_sum", dim=[-1]).cast(input.dtype)


@expansion()
def searchsorted(sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """Counts the bounds that each value has passed. As in Paddle, one that is not finite has passed them all."""
    if sorted_sequence.dtype != values.dtype:
        raise Unsupported
    bounds = sorted_sequence if len(sorted_sequence.shape) == 1 else sorted_sequence.op("unsqueeze2", axes=[-2])
    values = values.op("unsqueeze2", axes=[-1])
    before = values.compare("less_than" if right else "less_equal", bounds)
    if is_float(values.dtype):
        before = before.op("logical_and", Y=values.op("isfinite_v2", "X", "Out", BOOL))
    return before.op("logical_not").cast(INT64).op("reduce_sum", dim=[-1]).cast(INT32 if out_int32 else INT64)


@expansion()
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return mask.cast(BOOL).where(value.cast(x.dtype), x)


@expansion()
def broadcast_tensors(x: list[Value]) -> list[Value]:
    sizes = functools.reduce(Value.__add__, [tensor.op("fill_any_like", "X", "Out", INT32, dtype=2) for tensor in x])
    return [tensor.op("expand_v2", Shape=sizes.sizes()) for tensor in x]


@expansion(outputs=["Output"])
def affine_grid(
    theta: Value,
    output_shape_tensor: Value | None = None,
    *,
    output_shape: Sequence[int] = (),
    align_corners: bool = True,
) -> Value:
    if theta.shape[1:] != (2, 3):
        raise Unsupported

    def centres(axis: int) -> Value:
        size = (
            output_shape_tensor.item(axis)
            if output_shape_tensor
            else theta.builder.full(output_shape[axis], INT64, [1])
        )
        steps, size = _count(size).cast(theta.dtype), size.cast(theta.dtype)
        if align_corners:
            return steps * 2 / (size - 1).op("elementwise_max", Y=size.like(1)) - 1
        return (steps * 2 + 1) / size - 1

    across, down, shift = (
        theta.op("slice", "Input", axes=[2], starts=[i], ends=[i + 1]).reshape(-1, 1, 1, 2) for i in range(3)
    )
    return across * centres(3).reshape(-1, 1) + down * centres(2).reshape(-1, 1, 1) + shift


@expansion(outputs=["Y"])
def sequence_mask(x: Value, max_len_tensor: Value | None = None, *, maxlen: int = -1, out_dtype: int = 3) -> Value:
    if not max_len_tensor and maxlen < 0:
        raise Unsupported
    steps = _count(max_len_tensor or x.builder.full(maxlen, INT64))
    return steps.compare("less_than", x.cast(INT64).op("unsqueeze2", axes=[-1])).cast(DTYPES[out_dtype])


def _count(end: Value) -> Value:
    """0, 1, ... up to `end`, as int64."""
    end = end.cast(INT64)
    return end.like(0).op("range", "Start", End=end, Step=end.like(1))
