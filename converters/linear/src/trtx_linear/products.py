"""Matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, TensorType, converter, trt
from trtx.ext import Apart, Carries, Computes, Peak, Weighted
from trtx_linear import filters


def widened(x: Array) -> Array:
    return x if x.dtype.kind in "iu" else x.astype(np.float64)


def volume(sizes: Sequence[Size]) -> Size:
    total = sizes[0] if sizes else 1
    for size in sizes[1:]:
        total = total * size
    return total


def product(net: Net, x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    """Of matrices, or of stacks of them."""
    left, right = x.shape[-2 if trans_x else -1], y.shape[-1 if trans_y else -2]
    if left != right and -1 not in (left, right):
        raise ValueError(f"the sizes to sum over differ: {left} and {right}")
    if x.is_float:
        return net.matmul(x, y, transpose_a=trans_x, transpose_b=trans_y)
    # TensorRT has no product of integer matrices.
    x, y = x.moveaxis(-1, -2) if trans_x else x, y.moveaxis(-1, -2) if trans_y else y
    net.require(net.equal(x.size(-1), y.size(-2)), "the sizes to sum over differ")
    return net.reduce(x.unsqueeze(-1) * y.unsqueeze(-3), trt.ReduceOperation.SUM, [-2])


def operand(draw: Draw, shape: Sequence[int], dtype: str = "float32", *, constant: bool = False) -> object:
    bound = 1 if dtype == "float32" else 50
    return (draw.weight if constant else draw.tensor)(shape, dtype, low=-bound, high=bound)


def _operands(draw: Draw, dtype: str, *, broadcast: bool) -> tuple[dict[str, object], list[bool]]:
    stack, inner, shapes, flags = draw.shape(0, 2), draw.size(), [], []
    for side in range(2):
        vector, transposed = draw.integer(0, 4) == 4, draw.boolean()
        own = stack if draw.boolean() else []
        if broadcast:
            own = [draw.choice(size, 1) for size in stack[draw.integer(0, len(stack)) :]]
        matrix = [draw.size(), inner] if transposed == bool(side) else [inner, draw.size()]
        shapes.append([inner] if vector else [*own, *matrix])
        flags.append(transposed and not vector)
    return {"x": operand(draw, shapes[0], dtype), "y": operand(draw, shapes[1], dtype, constant=draw.boolean())}, flags


def _not_summed(x: TensorType, y: TensorType, *, trans_x: bool, trans_y: bool) -> dict[str, set[int]]:
    summed = {"X": (x.ndim, 1 + trans_x), "Y": (y.ndim, 2 - trans_y)}
    return {slot: set(range(rank)) - {max(rank - back, 0)} for slot, (rank, back) in summed.items()}


def matmul_v2_reference(x: Array, y: Array, *, trans_x: bool = False, trans_y: bool = False) -> Array:
    left = x.swapaxes(-1, -2) if trans_x and x.ndim > 1 else x
    right = y.swapaxes(-1, -2) if trans_y and y.ndim > 1 else y
    return np.asarray(widened(left) @ widened(right), x.dtype)


def _matmul_v2_example(draw: Draw) -> dict[str, object]:
    operands, flags = _operands(draw, draw.choice("float32", "float32", "int32", "int64"), broadcast=True)
    return {**operands, "trans_x": flags[0], "trans_y": flags[1]}


@converter(
    "matmul_v2",
    reference=matmul_v2_reference,
    examples=_matmul_v2_example,
    numerics="heavy",
    traits=[
        Carries(),
        Weighted(filters.of_matmul_v2),
        Peak(filters.matmul_v2_peak),
        Computes(filters.product_form),
        Apart(_not_summed),
    ],
)
def matmul_v2(net: Net, x: Tensor, y: Tensor, *, trans_x: bool, trans_y: bool) -> Tensor:
    return _with_vectors(net, x, y, trans_x and x.ndim > 1, trans_y and y.ndim > 1)


def _with_vectors(net: Net, x: Tensor, y: Tensor, trans_x: bool, trans_y: bool) -> Tensor:
    """A vector is a row on the left and a column on the right. The result lacks the axis that this adds."""
    if not x.ndim or not y.ndim:
        raise ValueError("its operands must have rank 1 or more")
    left, right = x.unsqueeze(0) if x.ndim == 1 else x, y.unsqueeze(1) if y.ndim == 1 else y
    result = product(net, left, right, trans_x=trans_x, trans_y=trans_y)
    return result.squeeze(*_added_axes(x.ndim, y.ndim, result.shape))


def _added_axes(x_rank: int, y_rank: int, result: Sequence[int]) -> list[int]:
    return [axis for axis, rank in ((-2, x_rank), (-1, y_rank)) if rank == 1 and result[axis] == 1]


def _check_heads(head_number: int) -> None:
    if head_number != 1:
        raise ValueError("head_number must be 1: export the model without CPU optimisations")


def matmul_reference(
    x: Array,
    y: Array,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Array:
    """Unlike `matmul_v2`, it transposes vectors too."""
    _check_heads(head_number)
    left, right = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    result = matmul_v2_reference(widened(left), widened(right), trans_x=transpose_X, trans_y=transpose_Y)
    result = result.squeeze(tuple(_added_axes(x.ndim, y.ndim, result.shape)))
    return np.asarray(result if alpha == 1 else result * alpha, x.dtype)


def _matmul_example(draw: Draw) -> dict[str, object]:
    operands, flags = _operands(draw, "float32", broadcast=False)
    return {**operands, "transpose_X": flags[0], "transpose_Y": flags[1], "alpha": draw.choice(1.0, 0.125, -1.5)}


@converter(
    "matmul",
    reference=matmul_reference,
    examples=_matmul_example,
    numerics="heavy",
    traits=[
        Carries(),
        Weighted(filters.of_matmul),
        Peak(filters.matmul_peak),
        Computes(filters.matmul_form),
        Apart(lambda x, y, *, transpose_X, transpose_Y: _not_summed(x, y, trans_x=transpose_X, trans_y=transpose_Y)),
    ],
)
def matmul(
    net: Net, x: Tensor, y: Tensor, *, transpose_X: bool, transpose_Y: bool, alpha: float, head_number: int
) -> Tensor:
    _check_heads(head_number)
    if alpha != 1 and x.is_float and y.value is not None:
        y, alpha = y * alpha, 1
    elif abs(alpha) < 1 and x.is_float:  # first, so that the product cannot overflow where the result fits
        x, alpha = x * alpha, 1
    result = _with_vectors(net, x, y, transpose_X, transpose_Y)
    return result if alpha == 1 else (result * alpha).to(x.dtype)


def _check_split(rank: int, split: int) -> None:
    if not 0 < split < rank:
        raise ValueError(f"an operand of rank {rank} cannot be split into rows and columns at axis {split}")


def mul_reference(x: Array, y: Array, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Array:
    _check_split(x.ndim, x_num_col_dims)
    _check_split(y.ndim, y_num_col_dims)
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    left = x.reshape(math.prod(rows), math.prod(x.shape[x_num_col_dims:]))
    right = y.reshape(math.prod(y.shape[:y_num_col_dims]), math.prod(columns))
    return matmul_v2_reference(left, right).reshape(*rows, *columns)


def _mul_example(draw: Draw) -> dict[str, object]:
    rows, inner, columns = draw.shape(1, 2), [draw.integer(1, 3) for _ in range(draw.integer(1, 2))], draw.shape(1, 2)
    summed = draw.choice(inner, [math.prod(inner)])
    x, y = operand(draw, [*rows, *inner]), operand(draw, [*summed, *columns], constant=draw.boolean())
    return {"x": x, "y": y, "x_num_col_dims": len(rows), "y_num_col_dims": len(summed)}


@converter(
    "mul",
    reference=mul_reference,
    examples=_mul_example,
    numerics="heavy",
    traits=[Carries(), Weighted(filters.of_mul)],
)
def mul(net: Net, x: Tensor, y: Tensor, *, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    _check_split(x.ndim, x_num_col_dims)
    _check_split(y.ndim, y_num_col_dims)
    rows, columns = x.sizes[:x_num_col_dims], y.sizes[y_num_col_dims:]
    left = x if x.ndim == x_num_col_dims + 1 else x.reshape([*rows, volume(x.sizes[x_num_col_dims:])])
    right = y if y.ndim == 2 else y.reshape([volume(y.sizes[:y_num_col_dims]), volume(columns)])
    result = product(net, left, right)
    return result if len(columns) == 1 else result.reshape([*rows, *columns])


def _check_stacks(x: Sequence[int], y: Sequence[int]) -> None:
    if len(x) != 3 or len(y) != 3 or (x[0] != y[0] and -1 not in (x[0], y[0])):
        raise ValueError("both operands must have rank 3 and the same first size")


def bmm_reference(x: Array, y: Array) -> Array:
    _check_stacks(x.shape, y.shape)
    return matmul_v2_reference(x, y)


def _bmm_example(draw: Draw) -> dict[str, object]:
    stack, rows, inner, columns = draw.shape(4, 4)
    return {"x": operand(draw, [stack, rows, inner]), "y": operand(draw, [stack, inner, columns])}


@converter(
    "bmm",
    reference=bmm_reference,
    examples=_bmm_example,
    numerics="heavy",
    traits=[Carries(), Peak(lambda x, y: x * y * filters.most_terms(x)), Computes(filters.product_form)],
)
def bmm(net: Net, x: Tensor, y: Tensor) -> Tensor:
    _check_stacks(x.shape, y.shape)
    return product(net, x, y)
