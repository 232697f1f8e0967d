"""Convolutions whose filter has a dynamic size, which TensorRT's layer does not take: windows times a matrix."""

import math
from collections.abc import Sequence

import numpy as np

from trtx import Net, Size, Tensor
from trtx_conv.geometry import Axis


def check_channels(net: Net, x: Tensor, filter: Tensor, groups: int, *, transposed: bool) -> None:
    if groups < 1:
        raise ValueError(f"groups must be positive, not {groups}")
    net.require(net.equal(filter.size(0) % groups, 0), f"groups = {groups} does not divide the filter's first size")
    takes = filter.size(0) if transposed else filter.size(1) * groups
    net.require(net.equal(x.size(1), takes), "the input's channels are not those that the filter takes")


def convolve(net: Net, x: Tensor, filter: Tensor, groups: int, axes: Sequence[Axis], sizes: Sequence[Size]) -> Tensor:
    """`x` has its channels first and is padded already. `sizes` are those of the result's spatial axes."""
    batch, (outputs, *rest) = x.size(0), filter.sizes
    for at, (axis, size) in reversed(list(enumerate(zip(axes, sizes, strict=True), 2))):
        if axis.kernel == 1 and axis.stride == 1:
            x = x.unsqueeze(at)
        else:
            taps = net.arange(axis.kernel, np.int32).unsqueeze(1) * axis.dilation
            x = net.gather(x, taps + net.arange(size, np.int32) * axis.stride, at)
    windows = x.transpose([0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)])
    columns = windows.reshape([batch, groups, math.prod(rest), math.prod(sizes)])
    return (filter.reshape([1, groups, outputs // groups, math.prod(rest)]) @ columns).reshape([batch, outputs, *sizes])


def turned(filter: Tensor, groups: int) -> Tensor:
    """The filter of the plain convolution that does the work of a transposed one."""
    inputs, outputs, *taps = filter.sizes
    last = [0, 0, *(size - 1 for size in taps)]
    mirrored = filter.strided(last, filter.sizes, [1, 1, *[-1] * len(taps)])
    grouped = mirrored.reshape([groups, inputs // groups, outputs, *taps])
    return grouped.moveaxis(2, 1).reshape([groups * outputs, inputs // groups, *taps])
