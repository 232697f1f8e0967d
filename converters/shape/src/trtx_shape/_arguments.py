"""How Paddle spells types, axes and lists of integers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, Unsupported
from trtx.ext import BFLOAT16, Computes, forms

VAR_TYPES = {
    "bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6, "uint8": 20, "int8": 21,
    BFLOAT16.name: 22,
}  # fmt: skip
_COMPLEX_TYPES = {23: "complex64", 24: "complex128"}
TYPE_LIMITS = "The result cannot be float64, int16, int8 or uint8."
SAME_ELEMENTS = Computes(lambda *inputs: forms.Reshape("X"))


def numpy_type(var_type: int) -> np.dtype[Any]:
    for name, number in VAR_TYPES.items():
        if number == var_type:
            return np.dtype(name)
    if var_type in _COMPLEX_TYPES:
        raise ValueError(f"it makes no complex numbers, such as {_COMPLEX_TYPES[var_type]}: only as_complex does")
    known = ", ".join(f"{number} ({name})" for name, number in VAR_TYPES.items())
    raise ValueError(f"the type {var_type!r} is none of {known}")


def layer_type(net: Net, var_type: int) -> np.dtype[Any]:
    """The type that stands for one of Paddle's in the network: float32 follows the precision."""
    dtype = numpy_type(var_type)
    if dtype.name in ("float64", "int16", "int8", "uint8"):
        raise Unsupported(f"TensorRT does not compute in {dtype.name}")
    return net.dtype if dtype == np.float32 else dtype


def integers(
    attribute: Sequence[int], whole: Array | Tensor | None, parts: Sequence[Array | Tensor] | None
) -> list[Any]:
    """A list given as one tensor, else as a tensor for each item, else as an attribute. Items are `Size`s."""
    tensors = [whole] if whole is not None else parts
    if not tensors:
        return list(attribute)
    return [item for one in tensors for item in (one.items() if isinstance(one, Tensor) else map(int, one.flat))]


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range: it must be from {-rank} to {rank - 1}")
    return axis % rank


def any_type(draw: Draw) -> str:
    return draw.choice("float32", "int32", "int64", "bool")


def number_type(draw: Draw) -> str:
    """For ops that Paddle 2 cannot run on booleans."""
    return draw.choice("float32", "int32", "int64")


def any_tensor(draw: Draw, min_rank: int = 0) -> object:
    return draw.tensor(draw.shape(min_rank), any_type(draw))


def any_spelling(draw: Draw, values: Sequence[int], attribute: str, whole: str, parts: str) -> dict[str, object]:
    """An example's list of integers, under one of its three parameters."""
    if not values:
        return {attribute: []}
    unknown = [-1] * len(values)
    return draw.choice(
        dict[str, object]({attribute: list(values)}),
        {whole: np.array(values, np.int32)},
        {attribute: unknown, parts: [np.array([value], np.int32) for value in values]},
    )
