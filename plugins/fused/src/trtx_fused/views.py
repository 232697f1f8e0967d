"""A tensor of the graph as a way to look at a node. Reshaping, transposing, slicing and shuffling move no data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trtx import Array, Op
from trtx_fused.nodes import GROUP, Apply, Constant, Dense, Extent, Join, Node, Pick, padded
from trtx_fused.sizes import Unfit


class Factor(NamedTuple):
    """A part of an axis: all of the node's "n", "h" or "w", or an axis "c" of the view's lanes. Its size is not 1."""

    kind: str
    size: Any


Axis = tuple[Factor, ...]


def axis_of(kind: str, size: Any) -> Axis:
    return () if size == 1 else (Factor(kind, size),)


def kinds(axis: Axis) -> str:
    return "".join(factor.kind for factor in axis)


@dataclass(frozen=True, eq=False)
class View:
    """`lanes` has an axis for each factor "c", in their order."""

    node: Node
    axes: tuple[Axis, ...]
    lanes: Array

    @property
    def factors(self) -> list[Factor]:
        return [factor for axis in self.axes for factor in axis]

    @property
    def shape(self) -> list[Any]:
        return [math.prod(factor.size for factor in axis) for axis in self.axes]

    @property
    def is_plain(self) -> bool:
        """Whether its channels are the node's first lanes, in order."""
        count = self.lanes.size
        return self.node.lanes - GROUP < count and np.array_equal(self.lanes.ravel(), np.arange(count))

    def has_channels_in(self, axis: int) -> bool:
        """Whether they are all of that axis, and in no other."""
        return kinds(self.axes[axis]) == "c" * self.lanes.ndim

    def lane_axes(self, axis: int) -> range:
        """The axes of `lanes` that an axis of the tensor holds."""
        first = sum(kinds(one).count("c") for one in self.axes[:axis])
        return range(first, first + kinds(self.axes[axis]).count("c"))

    def with_channels(self, axis: int, node: Node, lanes: Array) -> "View":
        """Another node, with these lanes along the axis that has the channels."""
        axes = (*self.axes[:axis], axis_of("c", lanes.size), *self.axes[axis + 1 :])
        return View(node, axes, lanes.reshape([lanes.size] * (lanes.size > 1)))

    def rows_along(self, axis: int) -> Array:
        """The lanes along an axis, with a row for each channel of the other axes."""
        held = self.lane_axes(axis)
        if len(held) < len(self.axes[axis]):
            raise Unfit("it works across another axis than the channels")
        return np.moveaxis(self.lanes, held, range(-len(held), 0)).reshape(-1, self.shape[axis])

    def with_rows(self, axis: int, node: Node, rows: Array) -> "View":
        """Another node, whose `rows_along` that axis are these."""
        held, count = self.lane_axes(axis), rows.shape[1]
        lanes = rows.reshape(*self.lanes.shape[: held.start], *self.lanes.shape[held.stop :], count)
        lanes = np.moveaxis(lanes, -1, held.start) if count > 1 else lanes[..., 0]
        return View(node, (*self.axes[:axis], axis_of("c", count), *self.axes[axis + 1 :]), lanes)

    def by_lane(self, values: Array) -> Array:
        """Values that end in the shape of `lanes`, by lane. A lane with no channel takes that of the one before."""
        order = np.argsort(self.lanes.ravel())
        nearest = np.searchsorted(self.lanes.ravel()[order], np.arange(self.node.lanes), side="right") - 1
        leading = values.shape[: values.ndim - self.lanes.ndim]
        return np.broadcast_to(values, leading + self.lanes.shape).reshape(*leading, -1)[..., order[nearest.clip(0)]]

    def transposed(self, order: Sequence[int]) -> "View":
        lanes = self.lanes.transpose([one for axis in order for one in self.lane_axes(axis)])
        return View(self.node, tuple(self.axes[axis] for axis in order), lanes)

    def reshaped(self, shape: Sequence[Any]) -> "View":
        waiting: list[Factor] = []
        for factor in self.factors:
            merges = factor.kind == "c" and waiting and waiting[-1].kind == "c"
            waiting.append(Factor("c", waiting.pop().size * factor.size) if merges else factor)
        axes = []
        for size in shape:
            axis: list[Factor] = []
            while (have := math.prod(factor.size for factor in axis)) != size:
                if not waiting:
                    raise Unfit("it splits the batch or an axis of the image")
                axis.append(factor := waiting.pop(0))
                if factor.kind == "c" and (part := _part_that_fills(size, have, factor.size)):
                    axis[-1] = Factor("c", part)
                    waiting.insert(0, Factor("c", factor.size // part))
            axes.append(tuple(axis))
        if waiting:
            raise Unfit("it drops an axis that is 1 only at times")
        return View(self.node, tuple(axes), self.lanes.reshape([f.size for a in axes for f in a if f.kind == "c"]))

    def sliced(self, axis: int, part: range) -> "View":
        held = self.lane_axes(axis)
        if len(held) < len(self.axes[axis]) or not part:
            raise Unfit("it takes a part of the batch or of the image")
        before, after = self.lanes.shape[: held.start], self.lanes.shape[held.stop :]
        lanes = self.lanes.reshape(*before, -1, *after).take(part, len(before))
        axes = (*self.axes[:axis], axis_of("c", len(part)), *self.axes[axis + 1 :])
        return View(self.node, axes, lanes.reshape([size for size in lanes.shape if size > 1]))

    def narrowed(self, op: Op) -> "View":
        """Of a node that has only the groups which hold its channels."""
        groups, places = np.unique(self.lanes // GROUP, return_inverse=True)
        if len(groups) * GROUP == self.node.lanes:
            return self
        node = joined(op, self.node.extent, [(self.node, range(g * GROUP, (g + 1) * GROUP)) for g in map(int, groups)])
        return replace(self, node=node, lanes=places.reshape(self.lanes.shape) * GROUP + self.lanes % GROUP)

    def plain(self, op: Op) -> "View":
        view = self.narrowed(op)
        return view if view.is_plain else view.picked(op)

    def picked(self, op: Op) -> "View":
        lanes = np.arange(self.lanes.size).reshape(self.lanes.shape)
        return replace(self, node=picked(op, self.node, padded(self.lanes.ravel())), lanes=lanes)


def _part_that_fills(size: Any, have: Any, channels: int) -> int:
    """The proper divisor of `channels` that is all that an axis still lacks, or 0."""
    if not isinstance(size, int) and isinstance(have, int):
        return 0
    part = size // have
    return part if isinstance(part, int) and 1 < part < channels and not channels % part and have * part == size else 0


def joined(op: Op, extent: Extent, parts: Sequence[tuple[Node, range]]) -> Node:
    flat: list[tuple[Node, range]] = []
    for node, lanes in (one for part in parts for one in _unjoined(*part)):
        follows = flat and flat[-1][0] is node and flat[-1][1].stop == lanes.start
        flat.append((node, range(flat.pop()[1].start, lanes.stop) if follows else lanes))
    nodes, ranges = zip(*flat, strict=True)
    if len(flat) == 1 and len(ranges[0]) == nodes[0].lanes:
        return flat[0][0]
    return Join(op, extent, sum(map(len, ranges)), nodes, ranges)


def _unjoined(node: Node, lanes: range) -> list[tuple[Node, range]]:
    if not isinstance(node, Join):
        return [(node, lanes)]
    found, start = [], 0
    for source, held in zip(node.sources, node.ranges, strict=True):
        if part := held[max(lanes.start - start, 0) : max(lanes.stop - start, 0)]:
            found.append((source, part))
        start += len(held)
    return found


def picked(op: Op, node: Node, lanes: Array) -> Node:
    return Pick(op, node.extent, len(lanes), (node,), lanes)


def reordered(op: Op, node: Node, lanes: Array) -> Node:
    """As `picked`, but a product is computed again in that order, which is free if nothing else needs the first."""
    if isinstance(node, Constant):
        return replace(node, lanes=len(lanes), values=node.values[lanes])
    if isinstance(node, Dense) and not node.block:
        return replace(node, lanes=len(lanes), outputs=node.outputs[lanes])
    if isinstance(node, Apply) and sum(not isinstance(one, Constant) for one in node.sources) == 1:
        new = {one: reordered(op, one, lanes) for one in node.sources}
        operands = [new[one] if isinstance(one, Node) else one for one in node.operands]
        return replace(node, lanes=len(lanes), sources=tuple(new.values()), operands=operands)
    return picked(op, node, lanes)
