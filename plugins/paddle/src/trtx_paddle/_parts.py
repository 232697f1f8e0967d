"""Which elements of a tensor a view shows or a write touches, as far as the graph tells."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

_FAR = 2**28  # beyond any size, and below what Paddle writes for a bound that was left out
_MAX_TRIES = 1024


@dataclass(frozen=True)
class Part:
    """Slices of the tensor `name`. If that is a view with other axes, such as a reshaped one, it shows `outer`."""

    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """The tensor's axes that are left, in the view's order."""
    outer: Part | None = None
    cuts: Mapping[int, tuple[slice, ...]] = field(default_factory=dict)
    """By the tensor's axis, each slice taken of the one before."""
    unknown: frozenset[int] = frozenset()
    """The axes on which it is only known to lie within the slices."""

    @classmethod
    def whole(cls, name: str, shape: tuple[int, ...], outer: Part | None = None) -> Part:
        return cls(name, shape, tuple(range(len(shape))), outer)

    def cut(self, slices: Mapping[int, slice | None], dropped: Sequence[int] = ()) -> Part:
        """By the view's axis. None stands for a slice that is not known; the others have positive steps."""
        cuts, unknown = dict(self.cuts), set(self.unknown)
        for axis, piece in ((self.axes[axis], piece) for axis, piece in slices.items()):
            if piece is None or axis in unknown:
                unknown.add(axis)
            else:
                cuts[axis] = (*cuts.get(axis, ()), piece)
        gone = {self.axes[axis] for axis in dropped}
        return replace(self, axes=tuple(a for a in self.axes if a not in gone), cuts=cuts, unknown=frozenset(unknown))

    def transposed(self, order: Sequence[int]) -> Part:
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def may_overlap(self, other: Part) -> bool:
        ours, theirs = self._meet(other)
        return all(
            any(_overlap(*pair) for pair in ours._indices(theirs, axis))
            for axis in ours.cuts.keys() & theirs.cuts.keys()
        )

    def covers(self, other: Part) -> bool:
        ours, theirs = self._meet(other)
        if ours is not self or self.unknown:
            return False
        return all(_contains(*pair) for axis in self.cuts for pair in self._indices(theirs, axis))

    def _outwards(self) -> Iterator[Part]:
        part: Part | None = self
        while part:
            yield part
            part = part.outer

    def _meet(self, other: Part) -> tuple[Part, Part]:
        """Both as slices of the innermost tensor that they have in common."""
        theirs = {part.name: part for part in other._outwards()}
        return next((part, theirs[part.name]) for part in self._outwards() if part.name in theirs)

    def _indices(self, other: Part, axis: int) -> Iterator[tuple[range, range]]:
        """What both pick of an axis, at each size that can make a difference."""
        ours, theirs = self.cuts.get(axis, ()), other.cuts.get(axis, ())
        sizes = [self.shape[axis]] if self.shape[axis] >= 0 else _telling_sizes([*ours, *theirs])
        for size in sizes:
            yield _picked(size, ours), _picked(size, theirs)
        if not sizes:  # the worst is assumed: they overlap, and ours does not cover theirs
            yield range(1), range(2)


def _picked(size: int, pieces: Sequence[slice]) -> range:
    indices = range(size)
    for piece in pieces:
        indices = indices[piece]
    return indices


def _telling_sizes(pieces: Sequence[slice]) -> list[int]:
    """Slices that count from opposite ends meet only while the axis is short. Empty if there are too many to try."""
    bounds = [bound for piece in pieces for bound in (piece.start, piece.stop) if abs(bound) < _FAR]
    if min(bounds, default=0) >= 0:
        return [_FAR]
    reach = (sum(map(abs, bounds)) + 2) * math.prod(piece.step for piece in pieces)
    return [*range(1, reach + 1), _FAR] if reach <= _MAX_TRIES else []


def _overlap(one: range, other: range) -> bool:
    within = one[len(range(one.start, other.start, one.step)) :][: other.step]  # after these, the pattern repeats
    return len(within) > _MAX_TRIES or any(index in other for index in within)


def _contains(one: range, other: range) -> bool:
    return all(index in one for index in (*other[:2], *other[-1:]))
