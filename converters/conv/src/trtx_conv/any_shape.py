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


def phase_filter(filter: Array, strides: Sequence[int], groups: int) -> Array:
    """From a transposed 2-d convolution's filter, a plain one's: it has a channel for each place within a stride."""
    (channels, outputs, *kernel), (down, across) = filter.shape, strides
    whole = np.pad(filter, [(0, 0), (0, 0), (0, -kernel[0] % down), (0, -kernel[1] % across)])
    rows, columns = whole.shape[2] // down, whole.shape[3] // across
    taps = whole.reshape(groups, channels // groups, outputs, rows, down, columns, across)[:, :, :, ::-1, :, ::-1]
    return taps.transpose(0, 2, 4, 6, 1, 3, 5).reshape(-1, channels // groups, rows, columns)


def interleaved(phases: Tensor, strides: Sequence[int]) -> Tensor:
    """Puts the channels that `phase_filter` gives in their places."""
    (batch, _, height, width), (down, across) = phases.sizes, strides
    channels = phases.shape[1] // (down * across)
    blocks = phases.reshape([batch, channels, down, across, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, channels, height * down, width * across])
