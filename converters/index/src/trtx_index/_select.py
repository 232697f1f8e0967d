"""Ops that keep the elements which a condition picks. Layers cannot count those, so a kernel or the host runs them."""

import math
from typing import NoReturn

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import Jumps, Moves
from trtx_index._arguments import any_type, number_type

_COUNTED = "the data decides how many elements it keeps"


def where_index_reference(condition: Array) -> Array:
    return np.argwhere(condition).astype(np.int64)


def _where_index_examples(draw: Draw) -> dict[str, object]:
    dtype = any_type(draw)
    if dtype == "bool":
        return {"condition": draw.tensor(draw.shape(1), dtype)}
    return {"condition": draw.tensor(draw.shape(1), dtype, low=-1, high=1, step=0.5 if dtype == "float32" else None)}


@converter(
    "where_index",
    reference=where_index_reference,
    infer=lambda condition: TensorType(np.int64, [UpTo(math.prod(condition.shape)), condition.ndim]),
    examples=_where_index_examples,
    limits="Runs as a kernel.",
    traits=[Jumps()],
)
def where_index(net: Net, condition: Tensor) -> NoReturn:
    raise Unsupported(_COUNTED)


def _common_shape(x: Array | TensorType, mask: Array | TensorType) -> tuple[int, ...]:
    if mask.dtype != bool:
        raise ValueError(f"the mask must be boolean, not {mask.dtype.name}")
    return np.broadcast_shapes(x.shape, mask.shape)


def masked_select_reference(x: Array, mask: Array) -> Array:
    shape = _common_shape(x, mask)
    picked: Array = np.broadcast_to(x, shape)[np.broadcast_to(mask, shape)]
    return picked


def _masked_select_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    x, mask = ([draw.choice(size, size, 1) for size in shape[draw.choice(0, 0, len(shape) - 1) :]] for _ in "xm")
    return {"x": draw.tensor(x, number_type(draw)), "mask": draw.tensor(mask, "bool")}


@converter(
    "masked_select",
    reference=masked_select_reference,
    outputs=("Y",),
    infer=lambda x, mask: TensorType(x.dtype, [UpTo(math.prod(_common_shape(x, mask)))]),
    examples=_masked_select_examples,
    limits="Runs as a kernel.",
    traits=[Moves()],
)
def masked_select(net: Net, x: Tensor, mask: Tensor) -> NoReturn:
    raise Unsupported(_COUNTED)


CONVERTERS = [where_index, masked_select]
