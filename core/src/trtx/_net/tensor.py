"""A tensor in a network under construction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from trtx._errors import TrtxError, Unsupported
from trtx._ir.types import FLOAT32, Array, DType, Shape, is_float
from trtx._net import division
from trtx._net.constants import add_constant
from trtx._net.tensorrt import from_trt, logged_errors, to_trt, trt

if TYPE_CHECKING:
    from trtx._net.net import Net

Size: TypeAlias = "int | Tensor"
"""A size: a number where it is fixed, else a 0-d int64 tensor. Arithmetic works alike on both."""
Operand: TypeAlias = "Tensor | float | np.generic | Array"


class Tensor:
    """Reads like a NumPy array, and adds layers. Operators broadcast, and on constants give constants.

    Attributes:
        dtype: The type that it has in the network.
        shape: Its sizes, with -1 for those known only at run time.
        min_shape: Sizes that it never falls below. Dynamic ones are known for an op's inputs, and else are 0.
        value: A constant's elements, which are not rounded to `dtype` until a layer needs them; else None.
    """

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, net: Net, raw: Any = None, *, value: Array | None = None, dtype: DType | None = None) -> None:
        self.net, self._raw, self.value = net, raw, value
        self.shape: Shape
        self.dtype: DType
        if value is not None:
            self.shape, self.dtype = value.shape, dtype or value.dtype
        else:
            with logged_errors() as errors:
                try:
                    self.shape, self.dtype = tuple(raw.shape), from_trt(raw.dtype)
                except (RuntimeError, ValueError) as error:
                    raise TrtxError(f"TensorRT rejects its sizes or types: {' '.join(errors) or error}") from error
        self.min_shape: Shape = tuple(max(size, 0) for size in self.shape)

    @property
    def raw(self) -> Any:
        """The `ITensor`."""
        if self._raw is None:
            assert self.value is not None
            self._raw = add_constant(self.net, self.value, self.dtype)
        return self._raw

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def constant(self, what: str) -> Array:
        """The value, or `Unsupported` saying that `what` must be a constant."""
        if self.value is None:
            raise Unsupported(f"{what} must be a constant")
        return self.value

    def axis(self, axis: int) -> int:
        """An axis counted from the front. A 0-d tensor takes 0 and -1."""
        rank = max(self.ndim, 1)
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for a tensor of rank {self.ndim}")
        return axis % rank

    def size(self, axis: int) -> Size:
        axis = self.axis(axis)
        if self.shape[axis] >= 0:
            return self.shape[axis]
        sizes = self.net.once(("shape", self), lambda: self.net.layer(self.net.raw.add_shape(self.raw)))
        return self.net.once(("size", self, axis), lambda: self.net.gather(sizes, axis, 0))

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.ndim)]

    def fixed(self, axis: int, what: str) -> int:
        """A size, or `Unsupported` saying that `what` must not be dynamic."""
        if self.shape[self.axis(axis)] < 0:
            raise Unsupported(f"{what} must not be dynamic")
        return self.shape[axis]

    def items(self) -> list[Size]:
        """The elements of a small integer tensor, such as a shape, as sizes."""
        if self.value is not None:
            return [int(item) for item in self.value.flat]
        if -1 in self.shape:
            raise Unsupported("a tensor of sizes must have a fixed length")
        flat = self.to(np.int64).reshape([math.prod(self.shape)])
        return [self.net.gather(flat, index, 0) for index in range(flat.shape[0])]

    def to(self, dtype: npt.DTypeLike) -> Tensor:
        """A cast. Floats become integers by truncation."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.value is not None:
            exact = self.is_float and is_float(dtype)
            return Tensor(self.net, value=self.value if exact else self.value.astype(dtype), dtype=dtype)
        if np.uint8 in (dtype, self.dtype) and not (self.is_float or is_float(dtype)):
            return self.to(FLOAT32).to(dtype)  # TensorRT casts uint8 only to and from floats
        return self.net.once(
            ("cast", self, dtype), lambda: self.net.layer(self.net.raw.add_cast(self.raw, to_trt(dtype)))
        )

    def reshape(self, sizes: Sequence[Size]) -> Tensor:
        """One size may be -1. A 0 means an empty tensor, as in NumPy."""
        fixed = fixed_sizes(sizes)
        if fixed is not None and self.value is not None:
            return self._with_value(self.value.reshape(fixed))
        if fixed == self.shape and fixed.count(-1) <= 1:
            return self
        return self.net.layer(self.net.raw.add_shuffle(self.raw), zero_is_placeholder=False, reshape_dims=(1, sizes))

    def transpose(self, order: Sequence[int]) -> Tensor:
        order = [self.axis(axis) for axis in order]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{order} is not a permutation of the axes of a tensor of rank {self.ndim}")
        if order == sorted(order):
            return self
        if self.value is not None:
            return self._with_value(self.value.transpose(order))
        return self.net.layer(self.net.raw.add_shuffle(self.raw), first_transpose=order)

    def moveaxis(self, source: int, target: int) -> Tensor:
        order = list(range(self.ndim))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.transpose(order)

    def unsqueeze(self, *axes: int) -> Tensor:
        """Insert sizes of 1 at these axes of the result."""
        if not axes:
            return self
        rank, sizes = self.ndim + len(axes), iter(self.sizes)
        ones = {axis % rank for axis in axes}
        return self.reshape([1 if axis in ones else next(sizes) for axis in range(rank)])

    def squeeze(self, *axes: int) -> Tensor:
        """Remove these axes, whose sizes must be 1."""
        if not axes:
            return self
        gone = {self.axis(axis) for axis in axes}
        return self.reshape([self.size(axis) for axis in range(self.ndim) if axis not in gone])

    def expand(self, sizes: Sequence[Size]) -> Tensor:
        """Broadcast to these sizes."""
        x = self.unsqueeze(*range(len(sizes) - self.ndim))
        fixed = fixed_sizes(sizes)
        if fixed == x.shape:
            return x
        steps: list[Size] = []
        for have, want in zip(x.sizes, sizes, strict=True):
            if have is not want and have != 1:
                fits = self.net.equal(have, want) | self.net.equal(have, 1)
                self.net.require(
                    fits, "an axis cannot be broadcast, since its size is neither 1 nor the size to broadcast to"
                )
            steps.append(int(have != 1) if isinstance(have, int) else self.net.minimum(abs(have - 1), 1))
        return x.strided([0] * x.ndim, sizes, steps)

    def slice(self, axis: int, start: Size, size: Size, step: Size = 1) -> Tensor:
        """`size` elements along one axis. They must all lie within the tensor."""
        axis, starts, sizes, steps = self.axis(axis), [0] * self.ndim, self.sizes, [1] * self.ndim
        sizes[axis] = size
        return self.strided(
            [*starts[:axis], start, *starts[axis + 1 :]], sizes, [*steps[:axis], step, *steps[axis + 1 :]]
        )

    def strided(self, starts: Sequence[Size], sizes: Sequence[Size], steps: Sequence[Size]) -> Tensor:
        """A slice along every axis at once."""
        if not self.ndim:
            return self
        ones = [1] * self.ndim
        layer = self.net.raw.add_slice(self.raw, [0] * self.ndim, ones, ones)
        return self.net.layer(layer, start=(1, starts), shape=(2, sizes), stride=(3, steps))

    def _with_value(self, value: Array) -> Tensor:
        return Tensor(self.net, value=value, dtype=self.dtype)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype.name}{list(self.shape)}{'' if self.value is None else ' constant'}>"

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value until it runs: use net.where or net.require, or test `is None`")

    def __add__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.SUM, self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return self + other

    def __sub__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.SUB, self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.SUB, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.PROD, self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __truediv__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.DIV, self if self.is_float else self.to(FLOAT32), other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.DIV, other, self if self.is_float else self.to(FLOAT32))

    def __floordiv__(self, other: Operand) -> Tensor:
        x, y = self.net.promote(self, other)
        if not x.is_float:
            return self.net.elementwise(trt.ElementWiseOperation.FLOOR_DIV, x, y)
        return division.floored_quotient(x, y)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        x, y = self.net.promote(other, self)
        return x // y

    def __mod__(self, other: Operand) -> Tensor:
        x, y = self.net.promote(self, other)
        return division.remainder(x, y) if x.is_float else x - x // y * y

    def __rmod__(self, other: Operand) -> Tensor:
        x, y = self.net.promote(other, self)
        return x % y

    def __pow__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.POW, self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.POW, other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return self.net.matmul(self, other)

    def __neg__(self) -> Tensor:
        return self * -1

    def __abs__(self) -> Tensor:
        return self.net.unary(self, trt.UnaryOperation.ABS) if self.is_float else self.net.maximum(self, -self)

    def __lt__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.LESS, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.GREATER, self, other)

    # Not the negation of the opposite, which would be true of NaN.
    def __le__(self, other: Operand) -> Tensor:
        return (self < other) | self.net.equal(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return (self > other) | self.net.equal(self, other)

    def __and__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.AND, self, other)

    def __or__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.OR, self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return self.net.elementwise(trt.ElementWiseOperation.XOR, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Tensor:
        if self.value is not None:
            return self._with_value(np.asarray(~self.value))
        return self.net.unary(self, trt.UnaryOperation.NOT)


def fixed_sizes(sizes: Sequence[Size]) -> Shape | None:
    """The sizes as numbers, if none is computed at run time."""
    values = [size.value if isinstance(size, Tensor) else size for size in sizes]
    known = [int(np.asarray(value).item()) for value in values if value is not None]
    return tuple(known) if len(known) == len(values) else None
