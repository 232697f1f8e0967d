"""Matrix products, einsum and inverses."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx.ext import Rewrite
from trtx_linear.einsum import einsum
from trtx_linear.inverse import inverse
from trtx_linear.products import bmm, matmul, matmul_v2, mul
from trtx_linear.rewrites import absorb_transpose, merge_siblings, weigh_by_column


@hookimpl
def trtx_converters() -> list[Converter]:
    return [matmul, matmul_v2, mul, bmm, einsum, inverse]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return [absorb_transpose, weigh_by_column, merge_siblings]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
