"""Two ops of trtx's own, which take integers from a tensor's elements to the sizes of empty tensors, and back."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import MakesSizes, Measures

_LONGEST = 2**31 - 1
_OWN = "Not an op of Paddle: it is added where a tensor's values decide sizes."


def to_lengths_reference(x: Array, *, offset: int) -> list[Array]:
    """A length that an int32 cannot hold becomes 0."""
    lengths = (number + offset for number in x.ravel().tolist())
    return [np.empty((0, length if 0 <= length <= _LONGEST else 0), np.int32) for length in lengths]


def _to_lengths_infer(x: TensorType) -> list[TensorType]:
    return [TensorType(np.int32, [0, UpTo(_LONGEST, count=index)]) for index in range(np.prod(x.shape, dtype=int))]


def _to_lengths_examples(draw: Draw) -> dict[str, object]:
    shape = [draw.integer(1, 3) for _ in range(draw.integer(0, 2))]
    return {"x": draw.tensor(shape, draw.choice("int32", "int64"), low=-20, high=20), "offset": draw.choice(0, 10)}


@converter(
    "trtx_to_lengths",
    reference=to_lengths_reference,
    infer=_to_lengths_infer,
    examples=_to_lengths_examples,
    limits=_OWN,
    traits=[MakesSizes(back="trtx_from_lengths")],
)
def to_lengths(net: Net, x: Tensor) -> NoReturn:
    raise Unsupported("the values of a tensor decide its sizes")


def from_lengths_reference(x: list[Array], *, offset: int, shape: Sequence[int], dtype: str) -> Array:
    return np.array([one.shape[1] - offset for one in x], dtype).reshape(shape)


def _from_lengths_examples(draw: Draw) -> dict[str, object]:
    shape = [draw.integer(1, 2) for _ in range(draw.integer(0, 2))]
    tensors = [draw.tensor([1, draw.size()], "int32") for _ in np.ndindex(*shape)]
    return {"x": tensors, "offset": draw.choice(0, 10), "shape": shape, "dtype": draw.choice("int32", "int64")}


@converter(
    "trtx_from_lengths",
    reference=from_lengths_reference,
    examples=_from_lengths_examples,
    limits=_OWN,
    traits=[Measures()],
)
def from_lengths(net: Net, x: list[Tensor], *, offset: int, shape: Sequence[int], dtype: str) -> Tensor:
    return net.vector([one.size(1) - offset for one in x]).reshape(shape).to(dtype)


CONVERTERS = [to_lengths, from_lengths]
