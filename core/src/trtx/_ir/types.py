"""Arrays, shapes and the types of tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def is_float(dtype: npt.DTypeLike) -> bool:
    """Like testing the kind, but true of bfloat16 too."""
    return np.dtype(dtype).kind == "f" or np.dtype(dtype) == BFLOAT16


def largest(values: Array) -> float:
    """The greatest finite magnitude, found without a copy of the array as a rule."""
    peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return peak if math.isfinite(peak) else float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def show_shape(shape: Sequence[int]) -> str:
    """A shape as the command line spells it."""
    return "x".join(map(str, shape)) or "scalar"


class UpTo(int):
    """A size that the data decides, given as its upper bound.

    Attributes:
        count: Which of a kernel's counts is the true size, from 0.
        grows: Whether no bound is known, so that this is only the room to start with.
    """

    count: int
    grows: bool

    def __new__(cls, bound: int, *, count: int = 0, grows: bool = False) -> "UpTo":
        size = super().__new__(cls, bound)
        size.count, size.grows = count, grows
        return size


@dataclass(frozen=True, init=False)
class TensorType:
    """What is known of a tensor before it runs. A size of -1 is dynamic; `value` is set for a constant."""

    dtype: DType
    shape: Shape
    value: Array | None = field(default=None, compare=False, repr=False)

    def __init__(self, dtype: npt.DTypeLike, shape: Sequence[int], value: Array | None = None) -> None:
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "shape", tuple(size if isinstance(size, UpTo) else int(size) for size in shape))
        object.__setattr__(self, "value", value)

    @classmethod
    def of(cls, value: Array) -> "TensorType":
        return cls(value.dtype, value.shape, value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
