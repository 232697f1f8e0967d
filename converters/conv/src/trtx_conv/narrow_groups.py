"""Keeps dynamic convolutions with few channels in each group away from a faulty kernel of TensorRT-RTX.

Version 1.6 tiles such a layer by its size, but reuses the kernel that it has specialised for an earlier size. With
another tiling, the results are wrong or the kernel writes astray. Wider groups get other kernels, and that of a plain
depthwise layer stays right.
"""

import math

import numpy as np

from trtx import Tensor
from trtx.ext import is_rtx
from trtx_conv.pieces import Convolve

_WIDE = 16


def is_wanted(x: Tensor, filter: Tensor, groups: int) -> bool:
    """Whether a convolution of these must take another form."""
    widths = filter.shape[0] // groups, filter.shape[1]
    return is_rtx() and -1 in x.shape and groups > 1 and min(widths) < _WIDE and math.prod(widths) > 1


def convolve(x: Tensor, filter: Tensor, groups: int, layer: Convolve) -> Tensor:
    """As a plain depthwise layer on repeated channels, or with each group filled up with zeros."""
    net, outputs = x.net, filter.shape[0] // groups
    if filter.shape[1] == 1:
        return layer(net.gather(x, np.arange(groups).repeat(outputs), 1), filter, groups * outputs)
    y = layer(_widened(x, 1, groups), _widened(_widened(filter, 1, 1), 0, groups), groups)
    if outputs >= _WIDE:
        return y
    batch, _, *sizes = y.sizes
    return y.reshape([batch, groups, _WIDE, *sizes]).slice(2, 0, outputs).reshape([batch, groups * outputs, *sizes])


def _widened(x: Tensor, axis: int, groups: int) -> Tensor:
    net, before, width, after = x.net, x.sizes[:axis], x.shape[axis] // groups, x.sizes[axis + 1 :]
    if width >= _WIDE:
        return x
    if x.value is not None:
        return net.constant(
            np.insert(x.value, np.arange(1, groups + 1).repeat(_WIDE - width) * width, 0, axis), x.dtype
        )
    zeros = net.full([*before, groups, _WIDE - width, *after], 0.0, x.dtype)
    parts = [x.reshape([*before, groups, width, *after]), zeros]
    return net.concat(parts, axis + 1).reshape([*before, groups * _WIDE, *after])
