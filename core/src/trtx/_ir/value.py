"""What is known of a tensor before the graph runs."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from trtx._ir import sizes
from trtx._ir.sizes import Dim, Symbolic
from trtx._ir.types import Array, DType, Shape, TensorType


class Layout(Enum):
    """What the axes mean. In memory, a tensor between two steps is always dense and in row-major order."""

    PLAIN = ""
    CHANNELS_FIRST = "channels first"
    CHANNELS_LAST = "channels last"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of an inferred graph.

    Attributes:
        shape: For each axis a number, or a symbol with bounds.
        elements: Those of a constant or, with the dtype `object`, of a small tensor that is computed from sizes.
        guarded: Whether its sizes were only seen at some shapes, and so are checked at each call.
        seen: Its elements at each point, if sizes decide them in a way that no rule follows. They suggest the sizes
            of the results of an op that reads it.
    """

    dtype: DType
    shape: tuple[Dim, ...]
    elements: Array | None = None
    layout: Layout = Layout.PLAIN
    guarded: bool = False
    seen: tuple[Array, ...] = ()

    @classmethod
    def of(cls, constant: Array) -> "Value":
        return cls(constant.dtype, constant.shape, constant)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array | None:
        return None if self.elements is None or self.elements.dtype == object else self.elements

    @property
    def varies(self) -> bool:
        """Whether its shape, or its known elements, may depend on the inputs' shapes."""
        symbolic = self.elements is not None and self.constant is None
        return symbolic or bool(self.seen) or any(isinstance(size, Symbolic) for size in self.shape)

    @property
    def symbols(self) -> list[Symbolic]:
        """Among its sizes and its known elements."""
        elements = self.elements.flat if self.elements is not None and self.constant is None else ()
        return [number for number in (*self.shape, *elements) if isinstance(number, Symbolic)]

    @property
    def by_data(self) -> bool:
        """Whether the data has a say in those."""
        return any(number.by_data for number in self.symbols)

    @property
    def type(self) -> TensorType:
        """With -1 for each symbol."""
        return TensorType(
            self.dtype, [-1 if isinstance(size, Symbolic) else size for size in self.shape], self.constant
        )

    @property
    def min_shape(self) -> Shape:
        return tuple(max(sizes.bounds_of(size)[0], 0) for size in self.shape)

    def at(self, point: int) -> TensorType:
        """The tensor at one of the shapes at which ops are tried."""
        value = self.seen[point] if self.seen else self.elements
        if value is not None and value.dtype == object:
            value = np.array([sizes.at(one, point) for one in value.flat]).astype(self.dtype).reshape(value.shape)
        return TensorType(self.dtype, [sizes.at(size, point) for size in self.shape], value)

    @property
    def ranges(self) -> list[tuple[Shape, Shape, Shape]]:
        """Its `range` in each profile, or just one if its shape is fixed."""
        profiles = max((len(size.bounds) for size in self.shape if isinstance(size, sizes.Symbolic)), default=1)
        return [self.range(profile) for profile in range(profiles)]

    def range(self, profile: int) -> tuple[Shape, Shape, Shape]:
        """Its least, optimal and greatest shape."""
        spans = [sizes.span(size, profile) for size in self.shape]
        return tuple(one[0] for one in spans), tuple(one[1] for one in spans), tuple(one[2] for one in spans)
