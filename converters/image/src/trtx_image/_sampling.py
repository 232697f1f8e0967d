"""Reads images at computed positions, with zeros beyond their edges: in NumPy, and as layers.

Both take images as [images, channels, *sizes], the image of each row of points as [rows], and for each axis the
points' coordinates as [rows, points]. They give [rows, points, channels].
"""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from trtx import Array, Net, Tensor, trt
from trtx_image._sizes import clamp, scalar


def sample_reference(x: Array, images: Array, coordinates: Sequence[Array]) -> Array:
    """Interpolates linearly, in float64."""
    result = np.zeros((*coordinates[0].shape, x.shape[1]))
    pixels = np.moveaxis(x, 1, -1)
    for corner in itertools.product((0, 1), repeat=len(coordinates)):
        weight, index = np.ones(coordinates[0].shape), []
        for coordinate, step, size in zip(coordinates, corner, x.shape[2:], strict=True):
            at = np.floor(coordinate) + step
            inside = (at >= 0) & (at < size)
            weight *= np.where(inside, 1 - np.abs(coordinate.astype(np.float64) - at), 0)
            index.append(np.where(inside, at, 0).astype(np.int64))
        result += np.where(weight[..., None] > 0, pixels[(images[:, None], *index)], 0) * weight[..., None]
    return result


def sample(net: Net, x: Tensor, images: Tensor, coordinates: Sequence[Tensor], *, whole: bool = False) -> Tensor:
    """Interpolates linearly, in the type of `x`. `whole` says that the coordinates are whole numbers."""
    pixels = x.moveaxis(1, -1).reshape([math.prod(x.sizes[2:], start=x.size(0)), x.size(1)])
    corners = [(images.to(np.int32).unsqueeze(1), net.constant(1.0, np.float32))]
    for coordinate, size in zip(coordinates, x.sizes[2:], strict=True):
        last = scalar(net, size - 1, np.float32)
        low = coordinate if whole else floor(coordinate)
        neighbours = [(low, 1.0)] if whole else [(low, 1 - (coordinate - low)), (low + 1, coordinate - low)]
        taps = [
            (clamp(at, 0.0, last).to(np.int32), net.where((at < 0) | (at > last), net.constant(0.0, np.float32), share))
            for at, share in neighbours
        ]
        length = scalar(net, size, np.int32)
        corners = [(index * length + at, weight * share) for index, weight in corners for at, share in taps]
    terms = []
    for index, weight in corners:  # a pixel with no weight is left out, since it may be infinite
        share = weight.unsqueeze(2)
        terms.append(net.where(share > 0, net.gather(pixels, index, 0), 0.0) * share.to(x.dtype))
    return reduce(operator.add, terms)


def floor(x: Tensor) -> Tensor:
    return x.net.unary(x, trt.UnaryOperation.FLOOR)
