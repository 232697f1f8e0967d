"""Interpolation as layers: TensorRT's resize where it samples the same places as Paddle, and else gathers."""

import operator
from functools import reduce

import numpy as np

from trtx import Net, Size, Tensor, trt
from trtx_image._resize import Axis, Resize
from trtx_image._sizes import along, clamp, larger, scalar

_FRACTION_BITS = 40


def resize(net: Net, x: Tensor, plan: Resize) -> Tensor:
    """Resize the axes after the first two."""
    if plan.is_identity:
        return x
    if x.ndim == 4 and x.is_float:
        if plan.method == "nearest" and all(factors := [_repeats(plan, axis) for axis in plan.axes]):
            return _repeat(net, x, factors)
        if plan.method == "linear" and all(_steps_by_sizes(plan, axis) for axis in plan.axes):
            return _linear(net, x, plan)
    if plan.method == "nearest":
        for index, axis in enumerate(plan.axes, 2):
            x = net.gather(x, clamp(_sources(net, plan, axis), 0, scalar(net, axis.size - 1, np.int32)), index)
        return x
    x = x.to(np.float32)
    for index, axis in enumerate(plan.axes, 2):
        sources, last = _sources(net, plan, axis), scalar(net, axis.size - 1, np.int32)
        pixels = (sources + 1).to(np.int32) - 1  # a floor, since no source is below -1
        terms = [
            net.gather(x, clamp(pixels + offset, 0, last), index) * along(weights, index, x.ndim)
            for offset, weights in plan.taps(sources - pixels.to(np.float32)).items()
        ]
        x = reduce(operator.add, terms)
    return x


def _is_fixed(axis: Axis) -> bool:
    return isinstance(axis.size, int) and isinstance(axis.out, int)


def _repeats(plan: Resize, axis: Axis) -> int:
    """How often nearest interpolation repeats each pixel, or 0 if it does something else."""
    if isinstance(axis.size, int) and isinstance(axis.out, int):
        factor = axis.out // axis.size
        return factor * np.array_equal(plan.sources(axis), np.arange(axis.size).repeat(factor))
    if axis.factor is None or plan.corners:
        return 0
    # Where the float32 step falls short, as 1/41 does, Paddle takes the pixel before at some multiples.
    return axis.factor * (float(np.float32(1 / axis.factor)) * axis.factor >= 1)


def _repeat(net: Net, x: Tensor, factors: list[int]) -> Tensor:
    # Only a power of two has an exact step. For the others, sampling at centres leaves rounding nothing to decide.
    exact = all(factor.bit_count() == 1 for factor in factors)
    where = trt.ResizeCoordinateTransformation
    return net.layer(
        net.raw.add_resize(x.raw),
        resize_mode=trt.InterpolationMode.NEAREST,
        scales=[1, 1, *factors],
        coordinate_transformation=where.ASYMMETRIC if exact else where.HALF_PIXEL,
        nearest_rounding=trt.ResizeRoundMode.FLOOR if exact else trt.ResizeRoundMode.HALF_UP,
    )


def _steps_by_sizes(plan: Resize, axis: Axis) -> bool:
    """Whether Paddle's step is the one that TensorRT derives from the two sizes."""
    if axis.scale is None or axis.factor is not None:
        return True
    return _is_fixed(axis) and bool(plan.ratio(axis) == plan.ratio(axis._replace(scale=None)))


def _linear(net: Net, x: Tensor, plan: Resize) -> Tensor:
    where = trt.ResizeCoordinateTransformation
    coordinates = where.ALIGN_CORNERS if plan.corners else where.HALF_PIXEL if plan.half_pixel else where.ASYMMETRIC
    # An output of one pixel is the input's first, not its centre.
    several = all((axis.out if isinstance(axis.out, int) else axis.factor or 1) > 1 for axis in plan.axes)
    return net.layer(
        net.raw.add_resize(x.raw),
        resize_mode=trt.InterpolationMode.LINEAR,
        coordinate_transformation=coordinates,
        selector_for_single_pixel=trt.ResizeSelector.FORMULA if several else trt.ResizeSelector.UPPER,
        # TensorRT-RTX refuses to build unless it can see that no size is negative.
        shape=(1, [*x.sizes[:2], *(larger(axis.out, 0) for axis in plan.axes)]),
    )


def _sources(net: Net, plan: Resize, axis: Axis) -> Tensor:
    """`Resize.sources`, also for sizes known only at run time."""
    if axis.scale is None:
        if _is_fixed(axis):
            return _constant_sources(net, plan, axis)
        ratio = _quotient(net, axis.size - int(plan.corners), larger(axis.out - int(plan.corners), 1))
    elif all(map(_is_fixed, plan.axes)):
        return _constant_sources(net, plan, axis)
    else:  # Paddle copies an input whose sizes all stay, whatever the scale
        stays = reduce(operator.and_, (net.equal(other.size, other.out) for other in plan.axes))
        ratio = net.where(stays, net.constant(1.0, np.float32), np.float32(1 / axis.scale))
    if plan.single_is_first:
        ratio = net.where(scalar(net, axis.out, np.int64) > 1, ratio, 0.0)
    at = net.arange(axis.out, np.float32)
    if plan.method == "nearest":
        # Adding a half to round could fuse with the product, and skip the rounding of it that Paddle does.
        return ((ratio * (at * 2)).to(np.int32) + 1) // 2 if plan.corners else (ratio * at).to(np.int32)
    if not plan.half_pixel:
        return ratio * at
    sources = ratio * (at + 0.5) - 0.5
    return sources if plan.method == "cubic" else net.maximum(sources, 0.0)


def _constant_sources(net: Net, plan: Resize, axis: Axis) -> Tensor:
    sources = plan.sources(axis)
    return net.constant(sources, sources.dtype)


def _quotient(net: Net, a: Size, b: Size) -> Tensor:
    """a / b, correctly rounded to float32, which a GPU's own division need not be."""
    shifted = scalar(net, a, np.int64) * (1 << _FRACTION_BITS)
    # Floor plus ceiling is odd where there is a remainder, so the cast sees no false tie.
    doubled = shifted // b + (shifted + b - 1) // b
    return doubled.to(np.float32) * 0.5 ** (_FRACTION_BITS + 1)
