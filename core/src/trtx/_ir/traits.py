"""What passes may assume of an op. A package declares it beside the converter, as `converter(..., traits=[...])`.

An op with no traits is always safe: passes then assume the worst of it. A trait's function takes the op's slots by
position and the attributes that it names, as a converter does.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from trtx._ir.types import Array, TensorType

_ELEMENTS_AT_ONCE = 1 << 20  # so that no copy of large weights is made


class Trait:
    """A fact about an op type. A package may derive its own, for its own rewrites."""


@dataclass(frozen=True)
class Pointwise(Trait):
    """Each element of the result follows from the same element of the inputs, which are broadcast."""


@dataclass(frozen=True)
class Moves(Trait):
    """Each element of a result is a copy of one of an input, or zero.

    Attributes:
        keeps_all: Whether every element of its float inputs is in a result.
    """

    keeps_all: bool = False


@dataclass(frozen=True)
class Fills(Trait):
    """Each element of a result is a copy of one of an input, or one of a few numbers, as in a padding.

    `numbers` takes `TensorType`s, and returns those numbers, or None if this op is not such. They may be infinite.
    """

    numbers: Callable[..., Sequence[float] | None]


@dataclass(frozen=True)
class Measures(Trait):
    """It reads only the sizes of its float inputs, and none of their elements, `but` for those in these slots."""

    but: tuple[str, ...] = ()


@dataclass(frozen=True)
class MakesSizes(Trait):
    """It turns each integer of `X` into an empty tensor of the shape [0, integer + `offset`], or [0, 0] beyond int32.

    The op of the type `back` turns those into a tensor of its `shape` and `dtype` again. trtx adds both by itself.
    """

    back: str


@dataclass(frozen=True)
class Apart(Trait):
    """It treats each position along some axes alone and alike, wherever its results keep such an axis at its size.

    So it keeps the samples of a batch apart. An op that is `Pointwise`, or that has a form, does not need to say so.

    Attributes:
        axes: Takes `TensorType`s, and returns those axes for each slot.
        sizes: The slots that decide nothing but the sizes of its results.
    """

    axes: Callable[..., Mapping[str, Iterable[int]]]
    sizes: tuple[str, ...] = ()

    @classmethod
    def first_axis(cls, *slots: str) -> "Apart":
        return cls(lambda *inputs: dict.fromkeys(slots, (0,)))

    @classmethod
    def but(cls, mixed: Callable[..., Iterable[int]], slot: str = "X", sizes: tuple[str, ...] = ()) -> "Apart":
        """Along all axes of its first input but those that `mixed` returns. That takes `TensorType`s."""

        @wraps(mixed)  # so that it is given the attributes that `mixed` names
        def axes(x: Any, *others: Any, **attrs: Any) -> Mapping[str, Iterable[int]]:
            rank = (x[0] if isinstance(x, list) else x).ndim
            return {slot: set(range(rank)) - {axis % rank for axis in mixed(x, *others, **attrs)} if rank else ()}

        return cls(axes, sizes)


@dataclass(frozen=True)
class Random(Trait):
    """It draws numbers. They follow from its optional slot `Key` and its attribute `stream`, which trtx fills.

    The key is eight int32 that are not negative, and is new at each call. The stream differs from op to op.
    """


@dataclass(frozen=True)
class Expands(Trait):
    """Its converter takes a `Flow` in place of a `Net`, and writes the op as loops, branches and other ops."""


@dataclass(frozen=True)
class Copies(Trait):
    """Its result is its input `X`, whatever that is."""


@dataclass(frozen=True)
class Squeezes(Trait):
    """Its rank depends on whether some sizes of its first input are 1. `axes` takes `TensorType`s, and names those.

    Where the range of shapes leaves that open, the op and those after it go into both sides of a branch.
    """

    axes: Callable[..., Sequence[int]]


@dataclass(frozen=True)
class RowSlots:
    """The result is `whole`, with `row` at each position from `start` to before `end` of an axis. These are slots.

    The bounds are one integer each, and are read as those of a slice are in Python. So the row -1, which goes from -1
    to 0, is written nowhere. If that is an error instead, `error` is its message.
    """

    whole: str
    row: str
    start: str
    end: str
    axis: int
    error: str = ""


@dataclass(frozen=True)
class WritesRow(Trait):
    """`read` takes `TensorType`s, and returns the op's `RowSlots`, or None. A loop then writes that row in place."""

    read: Callable[..., RowSlots | None]


@dataclass(frozen=True)
class Smooth(Trait):
    """Its results are inexact whatever comes in, as those of `exp` are. So the last bit of an input cannot matter."""


@dataclass(frozen=True)
class Jumps(Trait):
    """The last bit of an input can change the result by much, as in `floor`. No rewrite rounds such an input anew.

    Attributes:
        only: The slots of which this is true, if not all.
    """

    only: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ranks(Trait):
    """It orders its results by scores, so rounding can make two with nearly the same score change places."""


@dataclass(frozen=True)
class Carries(Trait):
    """A result that depends on an element that is not finite is not finite, as in a sum. So it hides no overflow.

    Attributes:
        keeps_all: Whether some result depends on each element. Like the others, it may be a function.
        resamples: Whether it keeps all at least where it enlarges a tensor, as an interpolation does.
        when: Whether this op carries at all. A function takes `TensorType`s.
    """

    keeps_all: bool | Callable[..., bool] = True
    resamples: bool | Callable[..., bool] = False
    when: bool | Callable[..., bool] = True


@dataclass(frozen=True)
class Rectifies(Trait):
    """It is pointwise, keeps NaN and infinity, and gives the same for all negative numbers, as `relu` does."""


@dataclass(frozen=True)
class Competes(Trait):
    """As in a softmax, NaN or infinity makes a whole row NaN, and negative infinity counts as a very low number.

    `axis` takes `TensorType`s, and returns the axis along which the rows lie.
    """

    axis: Callable[..., int]


class Magnitude(float):
    """What no element of a tensor exceeds, whatever its sign. `type` has the tensor's shape, and a constant's value."""

    type: TensorType


@dataclass(frozen=True)
class Peak(Trait):
    """`rule` takes a `Magnitude` for each input, and returns what no element of a result exceeds.

    It may return a tuple, with a number for each of the converter's `outputs`, or None if it cannot tell.
    """

    rule: Callable[..., float | tuple[float, ...] | None]


NO_LARGER = Peak(lambda x, *others: x)
"""No result is larger than the first input."""

WITHIN_ONE = Peak(lambda *inputs: 1)
"""No result lies outside -1 to 1."""


@dataclass(frozen=True)
class Expects(Trait):
    """`rule` takes `TensorType`s, and returns how large the first input was in training, as a batch norm knows."""

    rule: Callable[..., float]


@dataclass(frozen=True)
class ScaleAndShift:
    """`result = source * scale + shift`. The constants are float64, and have the source's rank.

    Attributes:
        source: The slot of the one input that is no constant.
    """

    source: str
    scale: Array
    shift: Array


@dataclass(frozen=True)
class Affine(Trait):
    """`read` takes `TensorType`s, and returns the op as a `ScaleAndShift`, or None if this one is not such."""

    read: Callable[..., ScaleAndShift | None]


@dataclass(frozen=True)
class Filter:
    """The constant weights of a convolution or a matrix product, in one form whatever the op's own.

    Attributes:
        source: The slot of the input that is multiplied.
        weights: As [groups, outputs, inputs, taps], where outputs and inputs are those of one group.
        bias: One number for each output, or None if the op cannot have a bias.
        axis: The axis of the channels, in the source and in the result.
        taps: The window's size along each axis. A product has none.
        meets_zeros: Whether some windows reach beyond the source, or over its gaps.
        skips: Whether some elements of the source are in no window.
        transposed: Whether it spreads each element over a window, rather than gather one.
        slots: Takes other weights and a bias of these shapes, and returns the constants for the op's slots. The
            weights may be None, to keep them.
    """

    source: str
    weights: Array
    bias: Array | None
    axis: int
    slots: Callable[[Array | None, Array | None], Mapping[str, Array | None]]
    taps: tuple[int, ...] = ()
    meets_zeros: bool = False
    skips: bool = False
    transposed: bool = False

    @property
    def groups(self) -> int:
        return int(self.weights.shape[0])

    @property
    def outputs(self) -> int:
        return self.groups * int(self.weights.shape[1])

    @property
    def inputs(self) -> int:
        return self.groups * int(self.weights.shape[2])

    @property
    def gain(self) -> float:
        """The most by which it can magnify its input."""
        rows = max(_ELEMENTS_AT_ONCE // max(self.weights[:, :1].size, 1), 1)
        parts = (self.weights[:, start : start + rows] for start in range(0, self.weights.shape[1], rows))
        return max((float(np.abs(part).sum((2, 3), np.float64).max(initial=0)) for part in parts), default=0.0)


@dataclass(frozen=True)
class Weighted(Trait):
    """`read` takes `TensorType`s, and returns the op's `Filter`, or None if its weights are not constant."""

    read: Callable[..., Filter | None]


@dataclass(frozen=True)
class Operator(Trait):
    """The op stands for `+`, `-`, `*` or `/` in rewrites. It has two slots and one result, and broadcasts."""

    symbol: str
