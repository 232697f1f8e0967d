"""What an op computes, in terms from which a fuser can write a kernel.

Every axis is counted from 0. Sizes of results are left out, since the inferred graph has them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from trtx._ir.traits import Trait
from trtx._ir.types import Array, TensorType, is_float


@dataclass(frozen=True)
class Formula:
    """Each element of the result is a C expression in `float`, such as `fmaxf({0}, {1})`.

    Attributes:
        text: It holds no text or number from a model. `{0}` stands for the first operand. What it makes of an
            operand that is not finite is left open.
        operands: Each is an input's slot, or a constant. All broadcast against the result as in NumPy. A slot that is
            named again stands for its next tensor.
        total: Whether finite operands of fp16's range always give a finite result, which those of `log` do not.
    """

    text: str
    operands: Sequence[str | float | Array]
    total: bool = True


@dataclass(frozen=True)
class Window:
    """How a window slides over the axes of an image. `before` is the padding at the start of each."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    """The padding at the end. An axis has `(size + before + after - reach) // stride + 1` windows."""


@dataclass(frozen=True)
class Convolution:
    """The op's `Filter` slides so, over zeros outside the image. A transposed one is cropped by the padding."""

    window: Window


@dataclass(frozen=True)
class Pool:
    """The largest element of each window, or their mean. Padding never wins, and no window holds only padding.

    An axis that is too short for a window has one all the same, which reaches beyond the padding.

    Attributes:
        axis: That of the channels. The first is the batch, and the window slides over the others.
        counts_padding: Whether a mean is divided by the whole window's size, and not by the elements in the image.
    """

    source: str
    kind: Literal["max", "mean"]
    axis: int
    window: Window
    counts_padding: bool = False


@dataclass(frozen=True)
class Resize:
    """An image resampled to the result's size. Element `i` of an axis comes from a position in the source.

    Attributes:
        axis: That of the channels. The first is the batch, and the others are resized.
        mode: "nearest" takes the element at `floor(i * step)`. "linear" interpolates at `i * step`, and "centred" at
            `(i + 0.5) * step - 0.5`. Positions are computed in float32, and clamped to the image. In every mode, the
            step is 0 where the new size is 1.
        corners: Whether the step is `(old - 1) / (new - 1)`. If not it is `old / new`.
        scales: If the op resizes by factors, those. The new size is then `int(old * scale)` and, without `corners`,
            the step is `1 / scale`.
    """

    source: str
    axis: int
    mode: Literal["nearest", "linear", "centred"]
    corners: bool = False
    scales: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Reduce:
    """Combines the elements along some axes, which the result may keep or drop. "argmax" gives the first largest."""

    source: str
    kind: Literal["sum", "mean", "max", "argmax"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Normalize:
    """`(x - mean) / sqrt(variance + epsilon) * scale + shift` along one axis. Both constants have that axis alone."""

    source: str
    axis: int
    epsilon: float
    scale: Array
    shift: Array


@dataclass(frozen=True)
class Softmax:
    """`exp(x)` over its sum along one axis."""

    source: str
    axis: int


@dataclass(frozen=True)
class Product:
    """The product of the matrices in the last two axes of two inputs, times `scale`.

    Either may be transposed first. The axes before those broadcast as in NumPy.
    """

    left: str
    right: str
    transposed: tuple[bool, bool] = (False, False)
    scale: float = 1.0


@dataclass(frozen=True)
class Reshape:
    """The same elements in the same order."""

    source: str


@dataclass(frozen=True)
class Transpose:
    """The source's axes in this order. The result may be a reshape of that.

    Attributes:
        shape: What the source is reshaped to first, if anything. None stands for all of the source's axis that comes
            next, whatever its size, and -1 for what is left of that axis once the number after it is split off.
    """

    source: str
    order: tuple[int, ...]
    shape: tuple[int | None, ...] | None = None


@dataclass(frozen=True)
class Join:
    """The tensors of a slot, one after another along an axis."""

    sources: str
    axis: int


@dataclass(frozen=True)
class Parts:
    """Each tensor that the op writes holds one range of an axis of the source, and may be a reshape of that."""

    source: str
    axis: int
    ranges: tuple[range, ...]


@dataclass(frozen=True)
class Pad:
    """Each axis gets so many elements of `value` before and after it. A negative width cuts elements off."""

    source: str
    widths: tuple[tuple[int, int], ...]
    value: float = 0.0


_Move = Reshape | Transpose | Join | Parts | Pad
Form = Formula | Convolution | Pool | Resize | Reduce | Normalize | Softmax | Product | _Move


@dataclass(frozen=True)
class Computes(Trait):
    """`read` takes `TensorType`s, and returns the `Form` that holds at all their sizes, or None if there is none.

    Only the op's first result is described, but by `Parts`. An op that is `Affine`, or a `Weighted` product, needs
    no form.
    """

    read: Callable[..., Form | None]


@dataclass(frozen=True)
class Exact:
    """As a `Formula`, but each operand has its own type: `float`, `int`, `long long` or `bool`.

    The expression is converted to the result's type as in C.
    """

    text: str
    operands: Sequence[str | int]


@dataclass(frozen=True)
class OneHot:
    """1 at each index of the source along the result's last axis, and else 0. One out of range fails with `error`."""

    source: str
    error: str


@dataclass(frozen=True)
class Take:
    """As `np.take` along an axis, or a reshape of that. An index that is out of range fails with `error`.

    Attributes:
        from_end: Whether a negative index counts from the end.
    """

    source: str
    index: str
    axis: int
    from_end: bool
    error: str


Counting = Exact | OneHot | Take


@dataclass(frozen=True)
class Counts(Trait):
    """As `Computes`, for the ops on integers, booleans and indices with which a loop counts, decides and looks up."""

    read: Callable[..., Counting | None]


def unary(text: str, *attributes: str, total: bool = True) -> Computes:
    """For an op whose one input is `X`: a `Formula` of that, if it holds floats, and then of these attributes."""

    def read(x: TensorType, **attrs: float) -> Formula | None:
        return Formula(text, ["X", *(float(attrs[name]) for name in attributes)], total) if is_float(x.dtype) else None

    return Computes(read)
