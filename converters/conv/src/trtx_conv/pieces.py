"""Keeps the sums of fp32 convolutions short.

TensorRT-RTX adds them up on tensor cores, which round towards zero. So a sum falls short by about 6e-9 of itself for
each term, and that compounds from layer to layer. Sums of pieces of the input channels are added exactly enough.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce

from trtx import Net, Tensor, trt
from trtx.ext import is_rtx

Convolve = Callable[[Tensor, Tensor, int], Tensor]
"""Takes an input, a filter and the number of groups."""

_TERMS = 128
_MOST_PIECES = 16
_ALIGNMENT = 4
_PARTIAL_SUMS = 1 << 23  # beyond this many at once, storing them costs more than running the pieces in turn
_DYNAMIC_ABREAST = 4


def is_wanted(net: Net, filter: Tensor, groups: int) -> bool:
    """Whether the convolution should go in pieces. Any other precision rounds more than these sums do."""
    if not is_rtx() or net.precision != "fp32" or groups > 1 or filter.value is None:
        return False
    return _width(filter) < filter.shape[1]


def abreast(outputs: list[object]) -> int:
    """How many pieces may run at once, as the groups of one layer, for a result of these sizes."""
    fixed = [size for size in outputs if isinstance(size, int)]
    return max(_PARTIAL_SUMS // max(math.prod(fixed), 1), 1) if len(fixed) == len(outputs) else _DYNAMIC_ABREAST


def convolve(x: Tensor, filter: Tensor, layer: Convolve, most_abreast: int) -> Tensor:
    net, weights, (outputs, channels, *window) = x.net, filter.constant("the filter"), filter.shape
    sums = []
    for start, count, width in _runs(channels, _width(filter), most_abreast):
        part = weights[:, start : start + count * width].reshape(outputs, count, width, *window)
        grouped = net.constant(part.swapaxes(0, 1).reshape(count * outputs, width, *window), x.dtype)
        y = layer(x if count * width == channels else x.slice(1, start, count * width), grouped, count)
        if count > 1:
            y = net.reduce(y.reshape([y.size(0), count, outputs, *y.sizes[2:]]), trt.ReduceOperation.SUM, [1])
        sums.append(y)
    return reduce(operator.add, sums)


def _width(filter: Tensor) -> int:
    """The input channels of one piece."""
    count = min(max(math.ceil(math.prod(filter.shape[1:]) / _TERMS), 1), _MOST_PIECES)
    return math.ceil(filter.shape[1] / count / _ALIGNMENT) * _ALIGNMENT


def _runs(channels: int, width: int, most_abreast: int) -> Iterator[tuple[int, int, int]]:
    """For each layer, its first channel, and the number and the width of its pieces."""
    whole, rest = divmod(channels, width)
    for first in range(0, whole, most_abreast):
        yield first * width, min(most_abreast, whole - first), width
    if rest:
        yield whole * width, 1, rest
