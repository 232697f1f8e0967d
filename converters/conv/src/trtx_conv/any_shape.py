"""Other forms of the convolutions that TensorRT-RTX compiles anew for every shape of a dynamic input.

For those, a model waits seconds at each new shape, and keeps hundreds of MiB. These forms are compiled once, but can
run slower. So they are for images of varying sizes: a batch alone has few enough shapes.
"""

from collections.abc import Sequence

import numpy as np

from trtx import Array, Net, Tensor
from trtx.ext import is_rtx
from trtx_conv.geometry import Axis


def is_wanted(x: Tensor, filter: Tensor) -> bool:
    """Whether a pointwise or transposed convolution of these should take another form."""
    return is_rtx() and -1 in x.shape[2:] and filter.value is not None


def pointwise(net: Net, x: Tensor, filter: Tensor, bias: Tensor | None, axes: Sequence[Axis]) -> Tensor:
    """As a product of matrices. TensorRT keeps channels last anyway, so moving them costs nothing."""
    if max(steps := [axis.stride for axis in axes]) > 1:
        x = x.strided([0] * x.ndim, [*x.sizes[:2], *(axis.convolved for axis in axes)], [1, 1, *steps])
    y = net.matmul(x.moveaxis(1, -1), filter.reshape(filter.shape[:2]), transpose_b=True)
    return (y if bias is None else y + bias.reshape([filter.shape[0]])).moveaxis(-1, 1)


def places_by_taps(axis: Axis) -> list[range]:
    """The places within a stride of a transposed convolution, in runs that get the same number of taps."""
    longer = axis.kernel % axis.stride
    return [places for places in (range(longer), range(longer, axis.stride)) if places]


def phase_filter(filter: Array, strides: Sequence[int], groups: int, rows: range, columns: range) -> Array:
    """From a transposed 2-d convolution's filter, a plain one's: it has a channel for each of these places."""
    (channels, outputs, *_), (down, across) = filter.shape, strides
    taps = np.array([[filter[:, :, row::down, column::across] for column in columns] for row in rows])[..., ::-1, ::-1]
    places, inputs, window = len(rows) * len(columns), channels // groups, taps.shape[-2:]
    grouped = taps.reshape(places, groups, inputs, outputs, *window)
    return grouped.transpose(1, 3, 0, 2, 4, 5).reshape(groups * outputs * places, inputs, *window)
