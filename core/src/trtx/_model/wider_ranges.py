"""The ranges to build for when a request is outside those that were built."""

import math
from collections.abc import Callable, Mapping

from trtx._ir.types import Shape, TensorType
from trtx._program.settings import Profile, Range

_STRIDE = 32
"""Most networks for images take every multiple of this."""
_MANY_ELEMENTS = 2**26
"""Of an input. An engine holds the scratch memory of its largest shape, which beyond this takes gigabytes."""
_LOWER_LIMITS: tuple[Callable[[int, int], int], ...] = (
    lambda low, size: math.gcd(low, size, _STRIDE),
    lambda low, size: min(low, size, _STRIDE),
    math.gcd,
    lambda low, size: min(size, max(1, low // 2)),
)
"""From the old lower limit and the request's size. A common divisor keeps the step that a model needs."""


def wider_ranges(
    known: Profile, shapes: Mapping[str, Shape], declared: Mapping[str, TensorType], max_batch_size: int
) -> list[Profile]:
    """Ranges that hold the shapes, the most generous first, since a model need not be valid at every corner of one.

    The last is the shapes alone. `known` has the ranges so far, for some inputs or none.
    """
    exact = exactly(shapes)
    batched = with_batches(exact, declared, max_batch_size)
    options = [
        *(
            {name: _with_room(range_, shapes[name], lower) for name, range_ in {**batched, **known}.items()}
            for lower in _LOWER_LIMITS
        ),
        {name: _hull(range_, shapes[name]) for name, range_ in {**exact, **known}.items()},
        batched,
    ]
    options = [_affordable(ranges, shapes) for ranges in options]
    distinct = [ranges for index, ranges in enumerate(options) if ranges != exact and ranges not in options[:index]]
    return [*distinct, exact]


def exactly(shapes: Mapping[str, Shape]) -> Profile:
    return {name: Range(shape, shape, shape) for name, shape in shapes.items()}


def with_batches(ranges: Profile, declared: Mapping[str, TensorType], max_batch_size: int) -> Profile:
    """The ranges with batches from 1 to at least `max_batch_size`, for the inputs whose batch the model leaves open."""
    batched = {
        name: Range((1, *low[1:]), best, (max(max_batch_size, high[0]), *high[1:]))
        for name, (low, best, high) in ranges.items()
        if declared[name].shape[:1] == (-1,)
    }
    return {**ranges, **batched}


def _with_room(range_: Range, shape: Shape, lower: Callable[[int, int], int]) -> Range:
    """An axis gets room on the side where the size is outside, and on both sides when it varies for the first time."""
    least, most = [], []
    for low, size, high in zip(range_.min, shape, range_.max, strict=True):
        starts_to_vary = low == high != size
        least.append(lower(low, size) if size < low or starts_to_vary else low)
        most.append(2 * max(size, high) if size > high or starts_to_vary else high)
    return Range(tuple(least), range_.opt, tuple(most))


def _affordable(ranges: Profile, shapes: Mapping[str, Shape]) -> Profile:
    """Huge ranges are cut to twice the request's sizes, as for two small images where one may have 4000x4000 pixels."""
    if all(math.prod(range_.max) <= _MANY_ELEMENTS for range_ in ranges.values()):
        return ranges
    return {name: _up_to_twice(range_, shapes[name]) for name, range_ in ranges.items()}


def _up_to_twice(range_: Range, shape: Shape) -> Range:
    most = tuple(min(high, 2 * size) for high, size in zip(range_.max, shape, strict=True))
    return Range(range_.min, tuple(map(min, range_.opt, most)), most)


def _hull(range_: Range, shape: Shape) -> Range:
    return Range(tuple(map(min, range_.min, shape)), range_.opt, tuple(map(max, range_.max, shape)))
