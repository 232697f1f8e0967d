"""What the kernels compute: images in fp16 with their channels last, in groups of eight.

A channel's place is its lane. Lanes beyond the real channels repeat a real one, so they overflow only when that does.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from trtx import Array, Op
from trtx.ext import forms
from trtx_fused.sizes import Size

GROUP = 8
POINT = forms.Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0))


def pieces(whole: int, piece: int) -> int:
    return -(-whole // piece)


def rounded(count: int, unit: int = GROUP) -> int:
    return pieces(count, unit) * unit


def padded(values: Array, unit: int = GROUP) -> Array:
    return np.pad(values, (0, -len(values) % unit), mode="edge")


class Extent(NamedTuple):
    n: Size
    h: Size
    w: Size


@dataclass(eq=False)
class Node:
    """`op` is the op that it is a part of."""

    op: Op
    extent: Extent
    lanes: int
    sources: "tuple[Node, ...]"
    serial: int = field(default_factory=itertools.count().__next__, init=False)

    @property
    def is_vector(self) -> bool:
        return self.extent[1:] == (1, 1)

    @property
    def only_moves(self) -> bool:
        """Whether each of its groups is one of a source."""
        if isinstance(self, Framed):
            return self.only_crops
        return isinstance(self, Join | Unfold) or (isinstance(self, Resize) and self.mode == "nearest")

    @property
    def is_given(self) -> bool:
        """Whether it is an input, or a formula of inputs."""
        return isinstance(self, Input | Constant) or (isinstance(self, Apply) and all(s.is_given for s in self.sources))

    def matches(self, other: "Node") -> bool:
        """Whether neither is broadcast against the other."""
        return all((a == 1) == (b == 1) for a, b in zip(self.extent, other.extent, strict=True))


@dataclass(eq=False)
class Input(Node):
    """A tensor from outside the region, with its channels before its pixels if `planar`. A constant has `values`."""

    name: str
    dtype: np.dtype[np.generic]
    channels: int
    planar: bool
    values: Array | None = None


@dataclass(eq=False)
class Constant(Node):
    """A float32 for each lane."""

    values: Array


@dataclass(eq=False)
class Apply(Node):
    """A `Formula`, whose operands are its sources and numbers."""

    text: str
    operands: Sequence[Node | float]
    total: bool = True


@dataclass(eq=False)
class Join(Node):
    """A range of whole groups of each source, one after another."""

    ranges: Sequence[range]


@dataclass(eq=False)
class Pick(Node):
    """Any lane of the source for each lane."""

    picked: Array


@dataclass(eq=False)
class Resize(Node):
    """As the form says, with the step of each axis if that is a constant."""

    mode: str
    corners: bool
    steps: tuple[float, ...] | None


@dataclass(eq=False)
class Unfold(Node):
    """Each pixel of the source becomes so many rows and columns of pixels, whose lanes it holds in turn."""

    factors: tuple[int, int]


@dataclass(eq=False)
class Framed(Node):
    """The source with so many rows and columns of `value` before and after it. Negative widths crop it."""

    before: tuple[int, int]
    after: tuple[int, int]
    value: float

    @property
    def only_crops(self) -> bool:
        return max(*self.before, *self.after) <= 0


@dataclass(eq=False)
class Paired(Node):
    """Each pixel holds the first four lanes of two of the source, side by side. Beyond the source they are zero."""


@dataclass(eq=False)
class Refined(Node):
    """The first four lanes of the source, and then what each of them loses when it is rounded to fp16."""


@dataclass(eq=False)
class Heavy(Node):
    """A node that needs more than one pixel or lane of its source at once, and so is a step of a kernel."""

    window: forms.Window


@dataclass(eq=False)
class Dense(Heavy):
    """A convolution or a matrix product.

    Attributes:
        weights: As in a `Filter`.
        inputs: The lane of each input.
        outputs: The output in each lane.
        block: If it is not 0, each run of so many lanes depends only on the same lanes of the source.
    """

    weights: Array
    inputs: Array
    outputs: Array
    block: int = 0

    @property
    def depth(self) -> int:
        """The lanes that an output reads of each pixel."""
        return self.block or self.sources[0].lanes

    @property
    def terms(self) -> int:
        """The products that are added up for an output."""
        return self.depth * math.prod(self.window.sizes)


@dataclass(eq=False)
class Depthwise(Heavy):
    """With the taps of each channel and the channel in each lane or, with neither, the maximum of each window."""

    weights: Array | None = None
    channels: Array | None = None

    @property
    def in_float(self) -> bool:
        """Sums in fp16 take half the time. But long ones drift, and a network magnifies the errors of its early 3x3."""
        return self.weights is not None and not 9 < math.prod(self.window.sizes) <= 50

    @property
    def bytes_per_weight(self) -> int:
        return 4 if self.in_float else 2


@dataclass(eq=False)
class Average(Heavy):
    counts_padding: bool


@dataclass(eq=False)
class Total(Heavy):
    """The sum, or the mean, of each lane over its image."""

    mean: bool


@dataclass(eq=False)
class Across(Heavy):
    """Works across the first `count` lanes of each pixel, or of each of its `runs` of equal length.

    A result that is one number fills a group.
    """

    kind: Literal["normalize", "softmax", "sum", "max", "argmax"]
    count: int
    epsilon: float = 0.0
    runs: int = 1


@dataclass(eq=False)
class Attention(Heavy):
    """Its sources hold the queries, keys and values from the lanes `starts` on. A head fills whole runs of 16 lanes.

    Attributes:
        mask: What is added to the scores, with a channel for each head, a row for each query and a column for each key.
        watches_mask: Whether an infinity in the mask may be an overflow, and not the model's way to leave out a key.
    """

    starts: tuple[int, ...]
    head_size: int
    scale: float
    mask: Input | None = None
    watches_mask: bool = False


@dataclass(frozen=True, eq=False)
class Output:
    """A tensor that leaves the region.

    Attributes:
        axes: For each of its axes the factors of that axis, from the slowest. Each is "n", "h", "w", or the number of
            an axis of `channels`.
        channels: The shape that the node's first lanes have.
    """

    name: str
    dtype: np.dtype[np.generic]
    node: Node
    axes: tuple[tuple[str | int, ...], ...]
    channels: tuple[int, ...]

    def size(self, factor: str | int) -> Size:
        return self.channels[factor] if isinstance(factor, int) else self.node.extent["nhw".index(factor)]
