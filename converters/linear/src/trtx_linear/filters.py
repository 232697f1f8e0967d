"""What rewrites, fusers and the analysis of ranges need to know of a matrix product."""

import math

from trtx import Array, TensorType
from trtx.ext import Filter, Magnitude, forms, is_float


def of_matmul_v2(x: TensorType, y: TensorType, *, trans_x: bool, trans_y: bool, alpha: float = 1.0) -> Filter | None:
    if y.value is None or y.ndim != 2 or x.ndim < 2 or trans_x or not alpha:
        return None
    matrix = y.value if trans_y else y.value.T

    def slots(weights: Array | None, bias: Array | None) -> dict[str, Array]:
        if weights is None:
            return {}
        rows = weights[0, :, :, 0] if alpha == 1 else weights[0, :, :, 0] / alpha
        return {"Y": rows if trans_y else rows.T}

    return Filter("X", (matrix if alpha == 1 else matrix.astype(float) * alpha)[None, :, :, None], None, -1, slots)


def of_matmul(x: TensorType, y: TensorType, *, transpose_X: bool, transpose_Y: bool, alpha: float) -> Filter | None:
    return of_matmul_v2(x, y, trans_x=transpose_X, trans_y=transpose_Y, alpha=alpha)


def of_mul(x: TensorType, y: TensorType, *, x_num_col_dims: int) -> Filter | None:
    return of_matmul_v2(x, y, trans_x=False, trans_y=False) if x.ndim == x_num_col_dims + 1 else None


def product_form(
    x: TensorType, y: TensorType, *, trans_x: bool = False, trans_y: bool = False, alpha: float = 1.0
) -> forms.Product | None:
    if any(one.value is not None or one.ndim < 2 or not is_float(one.dtype) for one in (x, y)):
        return None
    return forms.Product("X", "Y", (bool(trans_x), bool(trans_y)), alpha)


def matmul_form(
    x: TensorType, y: TensorType, *, transpose_X: bool, transpose_Y: bool, alpha: float
) -> forms.Product | None:
    return product_form(x, y, trans_x=transpose_X, trans_y=transpose_Y, alpha=alpha)


def most_terms(x: Magnitude, *, transposed: bool = False) -> float:
    """How many products are added for one element of the result."""
    size = x.type.shape[-2 if transposed and x.type.ndim > 1 else -1]
    return math.inf if size < 0 else size


def matmul_v2_peak(x: Magnitude, y: Magnitude, *, trans_x: bool) -> float:
    return x * y * most_terms(x, transposed=trans_x)


def matmul_peak(x: Magnitude, y: Magnitude, *, transpose_X: bool, alpha: float) -> float:
    return max(abs(alpha), 1) * matmul_v2_peak(x, y, trans_x=transpose_X)
