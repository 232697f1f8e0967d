"""Two ops that Paddle lacks, with which tensor arrays are written."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter
from trtx.ext import Fills

OUT_OF_RANGE = "an index is out of the array's range"


def checked_index_reference(index: Array, length: Array, *, error: str = OUT_OF_RANGE) -> Array:
    """The index counted from the front."""
    if not np.all((-length <= index) & (index < length)):
        raise ValueError(error)
    return np.where(index < 0, index + length, index)


def _index_examples(draw: Draw) -> dict[str, object]:
    length = draw.integer(1, 9)
    return {"index": draw.tensor([1], "int64", low=-length, high=length - 1), "length": np.array([length])}


@converter("checked_index", reference=checked_index_reference, examples=_index_examples)
def checked_index(net: Net, index: Tensor, length: Tensor, *, error: str) -> Tensor:
    place = net.where(index < 0, index + length, index)
    net.check((place > -1) & (place < length), error)
    return net.maximum(net.minimum(place, length - 1), 0)


def pad_like_reference(x: Array, like: Array) -> Array:
    """With zeros at the end of each axis but the first, where it is shorter than in the other tensor."""
    widths = [(0, max(other - size, 0)) for size, other in zip(x.shape[1:], like.shape[1:], strict=True)]
    return np.pad(x, [(0, 0), *widths])


def _pad_examples(draw: Draw) -> dict[str, object]:
    rank, dtype = draw.integer(1, 3), draw.choice("float32", "int64", "bool")
    return {"x": draw.tensor(draw.shape(rank, rank), dtype), "like": draw.tensor(draw.shape(rank, rank), dtype)}


@converter("pad_like", reference=pad_like_reference, examples=_pad_examples, traits=[Fills(lambda x, like: [0])])
def pad_like(net: Net, x: Tensor, like: Tensor) -> Tensor:
    for axis in range(1, x.ndim):
        if not 0 <= like.shape[axis] <= x.shape[axis]:
            sizes = x.sizes
            sizes[axis] = net.maximum(like.size(axis) - sizes[axis], 0)
            x = net.concat([x, net.full(sizes, 0, x.dtype)], axis)
    return x


CONVERTERS = [checked_index, pad_like]
