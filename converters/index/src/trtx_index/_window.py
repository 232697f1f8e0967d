"""Which elements a start, an end and a step pick along each axis: for NumPy, and for layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trtx import Draw, Net, Size, Tensor
from trtx_index._arguments import from_front

_OPEN = 2**31 - 1  # what Paddle writes for a bound that was left out


class Span(NamedTuple):
    start: Size
    length: Size
    step: Size


class Backwards(NamedTuple):
    """How bounds are read when the step is negative, where Paddle's versions and ops disagree."""

    lowest_start: int
    lowest_end: int
    open_end: int
    """An end that runs through the first element."""


AS_IN_PYTHON = Backwards(-1, -1, -_OPEN)
PADDLE_2_SLICE = Backwards(0, 0, -1)
PADDLE_2_SET_VALUE = Backwards(0, -1, -1)


@dataclass(frozen=True)
class Window:
    """The start, end and step by axis. An axis in `dropped` has one element picked, and is not in the result."""

    bounds: dict[int, tuple[Any, Any, Any]]
    dropped: tuple[int, ...]
    backwards: Backwards

    @classmethod
    def of(
        cls,
        rank: int,
        axes: Sequence[int],
        starts: Sequence[Size],
        ends: Sequence[Size],
        steps: Sequence[Size],
        dropped: Sequence[int],
        backwards: Backwards,
    ) -> "Window":
        if not len(axes) == len(starts) == len(ends) == len(steps):
            raise ValueError(f"it needs a start, an end and a step for each of the axes {list(axes)}")
        if 0 in steps:
            raise ValueError("a step must not be 0")
        gone = tuple(sorted({from_front(axis, rank) for axis in dropped}))
        bounds = {}
        for axis, start, end, step in zip((from_front(a, rank) for a in axes), starts, ends, steps, strict=True):
            # `x[i]` is written as i to i + 1, also for an i of -1.
            bounds[axis] = (start, _OPEN if axis in gone and (start, end) == (-1, 0) else end, step)
        return cls(bounds, gone, backwards)

    def slices(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """For NumPy."""
        index = [slice(None)] * len(shape)
        for axis, (start, end, step) in self.bounds.items():
            if step < 0:
                start = max(start, self.backwards.lowest_start - shape[axis])
                is_open = end == self.backwards.open_end or end <= -_OPEN
                end = None if is_open else max(end, self.backwards.lowest_end - shape[axis])
            index[axis] = slice(start, end, step)
        for axis in self.dropped:
            if len(range(shape[axis])[index[axis]]) != 1:
                raise ValueError(_not_one(axis))
        return tuple(index)

    def is_whole(self, axis: int) -> bool:
        """Whether it takes all of an axis, whatever its size."""
        start, end, step = self.bounds.get(axis, (0, _OPEN, 1))
        return bool(start == 0 and end >= _OPEN and step == 1)

    def borders(self, axis: int, size: int) -> tuple[int, int] | None:
        """The elements that it leaves out before and after all others, at that size, or at any if it is -1."""
        start, end, step = self.bounds.get(axis, (0, _OPEN, 1))
        if size >= 0:
            picked = range(size)[start:end]
            return (picked.start, size - picked.stop) if step == 1 and picked else None
        return (start, max(-end, 0)) if step == 1 and start >= 0 and not 0 <= end < _OPEN else None

    def span(self, x: Tensor, axis: int) -> Span:
        """For layers."""
        net, size = x.net, x.size(axis)
        start, end, step = self.bounds.get(axis, (0, _OPEN, 1))
        if isinstance(step, int):
            first, count = (
                _forwards(net, size, start, end, step)
                if step > 0
                else _backwards(net, size, start, end, step, self.backwards)
            )
        else:
            ahead, back = (
                _forwards(net, size, start, end, net.maximum(step, 1)),
                _backwards(net, size, start, end, net.minimum(step, -1), self.backwards),
            )
            first, count = (net.where(step > 0, one, other) for one, other in zip(ahead, back, strict=True))
        if axis in self.dropped:
            net.require(net.equal(count, 1), _not_one(axis))
            count = 1
        return Span(first, count, step)


def _not_one(axis: int) -> str:
    return f"an index is out of range, or a slice too long: axis {axis} must have exactly one element to be dropped"


def _forwards(net: Net, size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size]:
    first, stop = (_clamped(net, bound, size, 0, size) for bound in (start, end))
    length = stop if first == 0 else _at_least(net, stop - first, 0)
    return first, length if step == 1 else (length + (step - 1)) // step


def _backwards(net: Net, size: Size, start: Size, end: Size, step: Size, rule: Backwards) -> tuple[Size, Size]:
    first = _clamped(net, start, size, rule.lowest_start, size - 1)
    stop = _clamped(net, end, size, rule.lowest_end, size - 1)
    if isinstance(end, Tensor):
        stop = net.where(net.equal(end, rule.open_end) | (end < 1 - _OPEN), -1, stop)
    elif end == rule.open_end or end <= -_OPEN:
        stop = -1
    return _at_least(net, first, 0), (_at_least(net, first - stop, 0) - step - 1) // -step


def _clamped(net: Net, bound: Size, size: Size, low: int, high: Size) -> Size:
    if isinstance(bound, Tensor):  # clamped last, so that the length has known bounds even where data decides it
        return net.minimum(net.maximum(net.where(bound < 0, bound + size, bound), low), high)
    if bound >= _OPEN:
        return high
    if bound < 0:
        return _at_least(net, size + max(bound, -_OPEN), low)
    if bound == low:
        return low
    return min(bound, high) if isinstance(high, int) else net.minimum(high, bound)


def _at_least(net: Net, size: Size, low: int) -> Size:
    return max(size, low) if isinstance(size, int) else net.maximum(size, low)


def example_window(draw: Draw, steps: Sequence[int]) -> tuple[list[int], dict[str, list[int]]]:
    """A shape, and the `axes`, `starts`, `ends`, `steps` and `dropped` of a window on it that is never empty."""
    shape = draw.shape(1)
    axes = draw.permutation(len(shape))[: draw.integer(1, len(shape))]
    window: dict[str, list[int]] = {"axes": axes, "starts": [], "ends": [], "steps": [], "dropped": []}
    for axis in axes:
        shape[axis] = draw.size(4, 9)
        step = draw.choice(*steps)
        if draw.integer(0, 3) == 3:
            start, step = draw.choice(0, 3, -1, -4), 1
            end = _OPEN if start == -1 else start + 1
            window["dropped"] = sorted([*window["dropped"], axis])
        elif step > 0:
            start, end = draw.choice(
                (0, _OPEN), (1, 3), (2, 6), (0, -1), (1, -2), (-3, -1), (-2, 100), (-100, 2), (-6, _OPEN)
            )
        else:
            start, end = draw.choice((_OPEN, -1), (3, 0), (6, 1), (-1, -3), (-2, 0), (2, -1), (-1, -100))
        for name, value in (("starts", start), ("ends", end), ("steps", step)):
            window[name].append(value)
    return shape, window
