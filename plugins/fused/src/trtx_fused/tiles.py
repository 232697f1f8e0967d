"""A chain at one size of tile: what each step computes, how its threads share that, and where it lies in memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trtx_fused import shares
from trtx_fused.nodes import (
    GROUP,
    Across,
    Apply,
    Attention,
    Average,
    Constant,
    Dense,
    Depthwise,
    Input,
    Join,
    Node,
    Pick,
    Resize,
    Total,
    pieces,
    rounded,
)
from trtx_fused.shares import Share, Tile
from trtx_fused.steps import Chain, Step
from trtx_fused.weights import weight_bytes


class Tiling(NamedTuple):
    """Of the last step. A product's weights wait in shared memory up to `staged` bytes, or pass through a `ring`."""

    threads: int
    rows: int
    columns: int
    lanes: int
    staged: int
    ring: int


class Span(NamedTuple):
    """`size` pixels of an axis, from `factor` times the tile's first and `offset` more. A factor of 0 means all."""

    factor: int
    offset: int
    size: int


_ONE = (Span(0, 0, 1), Span(0, 0, 1))


@dataclass
class Placed:
    """A step's part of a block.

    Attributes:
        computed: The rows and the columns that it computes.
        buffered: Those that its buffer has room for, which may reach further beyond the image.
        sliced: Whether its `lanes` are one slice of the node's.
        at: Where its "buffer", "weights" and "spare" memory and its constants lie, in bytes.
    """

    computed: tuple[Span, ...]
    buffered: tuple[Span, ...]
    lanes: int
    sliced: bool
    share: Share = field(init=False)
    at: dict[object, int] = field(default_factory=dict)

    @property
    def pitch(self) -> int:
        """An odd number of groups, so that neighbouring pixels lie in different banks."""
        return (self.lanes // GROUP | 1) * GROUP


class Profile(NamedTuple):
    """What of a step's work does not depend on the tile.

    Attributes:
        effort: The instructions for each value, beside those of a heavy node.
        fetched: The bytes that it reads for each value, beside what is copied.
        stored: The bytes that it writes for each value.
        planar: Whether it is best done pixel by pixel, as a tensor of the user's has its channels first.
    """

    constants: Sequence[Constant]
    effort: float
    fetched: float
    stored: int
    planar: bool


def profile_of(step: Step, chain: Chain) -> Profile:
    constants: dict[Constant, None] = {}
    planar = any(isinstance(output.axes[-1][-1:] and output.axes[-1][-1], str) for output in step.outputs)

    def visit(node: Node, *, root: bool = False) -> tuple[float, float]:
        nonlocal planar
        if isinstance(node, Constant):
            constants[node] = None
            return 0.3, 0
        if node in step.operands or node is step.copied or (not root and node in (step.node, *step.members) and fused):
            return (1.2 if node in step.operands or node is step.copied else 0), 0
        if chain.is_kept(node):
            return (6, 8) if isinstance(node, Total) else (2, 2)
        if isinstance(node, Input):
            planar |= node.planar
            return 4 * node.channels / node.lanes, node.dtype.itemsize * node.channels / node.lanes
        found = [visit(one) for one in node.sources]
        effort, fetched = sum(one[0] for one in found), sum(one[1] for one in found)
        if isinstance(node, Apply):
            return effort + max(node.text.count("{") - 1, 1) + 4 * node.text.count("exp"), fetched
        times = 1 / len(found) if isinstance(node, Join) else 1
        times = 4 if isinstance(node, Pick) or (isinstance(node, Resize) and node.mode != "nearest") else times
        return (effort + 1) * times, fetched * times

    fused = False
    costs = [visit(step.node, root=True)] if step.loads and not step.only_copies else []
    fused = True
    costs += [visit(member, root=True) for member in step.members]
    stored = 2 * len(step.stores) + sum(output.dtype.itemsize for output in step.outputs)
    effort = 1 + sum(one[0] for one in costs) + 3 * len(step.outputs)
    return Profile(list(constants), effort, sum(one[1] for one in costs), stored, planar)


class Layout:
    """`profiles` has that of each step. `crowd` is about how many blocks share a multiprocessor."""

    def __init__(self, chain: Chain, profiles: dict[Step, Profile], tiling: Tiling, crowd: int) -> None:
        self.chain, self.profiles, self.tiling = chain, profiles, tiling
        self.slices = pieces(chain.last.node.lanes, tiling.lanes)
        self.placed: dict[Step, Placed] = {}
        self.shared = 0
        for step in (*reversed(chain.trunk), *chain.steps):
            if step not in self.placed:
                self.placed[step] = self._place(step)
        spare = 0
        for step in chain.steps:
            placed = self.placed[step]
            placed.share = self._share(step, crowd)
            for name, size in self._needs(step, placed):
                placed.at[name], self.shared = self.shared, self.shared + rounded(size, 16)
            spare = max(spare, placed.share.spare)
        self.spare = rounded(self.shared, 128 if chain.piped else 16)
        self.shared = self.spare + spare
        most = max(placed.share.registers for placed in self.placed.values())
        self.registers = min(most, 255 if chain.piped and tiling.threads <= 256 else 128)

    def _place(self, step: Step) -> Placed:
        chain, tiling, user = self.chain, self.tiling, step.user
        if step.vector or user is None:
            if step.vector:
                return Placed(_ONE, _ONE, step.node.lanes, False)
            spans = tuple(
                Span(0 if self._is_whole(axis, size) else 1, 0, size)
                for axis, size in enumerate((tiling.rows, tiling.columns))
            )
            return Placed(spans, spans, tiling.lanes, self.slices > 1)
        after = self.placed[user]
        if user.source is not step or user.heavy is None:
            return Placed(after.computed, after.computed, after.lanes, after.sliced)
        window, computed, buffered = user.heavy.window, [], []
        for axis, (factor, offset, size) in enumerate(after.computed):
            stride, before = window.strides[axis], window.before[axis]
            needed = (size - 1) * stride + (window.sizes[axis] - 1) * window.dilations[axis] + 1
            whole = int(step.node.extent[1 + axis]) if chain.spans == "image" and not factor else needed
            computed.append(Span(factor * stride, offset * stride - before, needed) if factor else Span(0, 0, whole))
            buffered.append(computed[-1] if factor else Span(0, -before, max(needed, whole + before)))
        sliced = after.sliced and step in chain.sliced
        return Placed(tuple(computed), tuple(buffered), tiling.lanes if sliced else step.node.lanes, sliced)

    def _is_whole(self, axis: int, size: int) -> bool:
        """Whether one tile has all of an axis, so that no step computes pixels beyond the image."""
        chain = self.chain
        if chain.spans != "image":
            return axis == 0
        fixed = all(isinstance(step.node.extent[1 + axis], int) for step in chain.trunk)
        return fixed and chain.last.node.extent[1 + axis] == size

    def _share(self, step: Step, crowd: int) -> Share:
        placed, profile, node = self.placed[step], self.profiles[step], step.heavy
        (_, _, rows), (_, _, columns) = placed.computed
        tile = Tile(self.tiling.threads, crowd, rows, columns, placed.lanes, profile.effort, profile.stored)
        if node is None:
            return shares.load(tile, profile.fetched, step.copied is not None, step.only_copies, profile.planar)
        if isinstance(node, Attention):
            return shares.attention(tile, rounded(node.head_size, 16), _static(node.sources[1].extent[1:]))
        source = self.placed[step.source or step]
        if isinstance(node, Dense) and step in self.chain.piped:
            conflicts = math.gcd(node.window.strides[1], 8) if step.source else 1
            depth = node.terms
            return shares.piped(tile, depth, conflicts, not step.source, self.tiling.ring)
        if isinstance(node, Dense):
            staged = weight_bytes(node, placed.lanes) <= self.tiling.staged
            return shares.dense(tile, node.window, node.depth // GROUP, node.block, staged)
        if isinstance(node, Depthwise):
            return shares.depthwise(tile, node.window, source.buffered[1].size, source.pitch, node.in_float)
        if isinstance(node, Average):
            return shares.average(tile, math.prod(node.window.sizes))
        if isinstance(node, Across):
            scattered = any(output.channels[-1:] and output.channels[-1] % 4 for output in step.outputs)
            tile = tile._replace(columns=columns * node.runs, lanes=placed.lanes // node.runs)
            return shares.across(tile, node.kind, node.count, scattered)
        return shares.total(tile)

    def _needs(self, step: Step, placed: Placed) -> Iterator[tuple[object, int]]:
        node = step.heavy
        if step.held:
            yield "buffer", 2 * placed.buffered[0].size * placed.buffered[1].size * placed.pitch
        if step in self.chain.piped:
            yield "barriers", 16 * placed.share.sizes["SLOTS"]
        elif isinstance(node, Dense) and weight_bytes(node, placed.lanes) <= self.tiling.staged:
            yield "weights", weight_bytes(node, placed.lanes)
        if isinstance(node, Depthwise) and node.weights is not None:
            yield "weights", node.bytes_per_weight * math.prod(node.window.sizes) * placed.lanes
        for constant in () if step.vector and step.loads else self.profiles[step].constants:
            yield constant, 4 * (constant.lanes if step.loads else placed.lanes)


def _static(sizes: Sequence[int | str]) -> int:
    """Their product, or 0 if that varies."""
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)
