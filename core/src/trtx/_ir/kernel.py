"""CUDA kernels as plain data: source, a shape rule and launches. The core neither compiles nor runs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtx._ir.types import Array, DType, Shape


@dataclass(frozen=True, eq=False)
class Buffer:
    """A contiguous tensor on the device, aligned to 256 bytes."""

    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True, eq=False)
class Scratch:
    """Working memory, not cleared. Launches that are given the same object share it."""

    nbytes: int


@dataclass(frozen=True)
class Launch:
    """One launch of `function`, which may be a template instance such as `copy<float, __half>`.

    An argument is a `Buffer` or `Scratch` (its address), None (a null pointer), a NumPy scalar (by value), or a NumPy
    array (the address of a read-only copy on the device). A launch with an empty grid is left out.
    """

    function: str
    grid: Sequence[int]
    block: Sequence[int]
    args: Sequence[Any]
    shared: int = 0


@dataclass(frozen=True)
class KernelCall:
    """What a kernel's `launches` is told beside the op's inputs and attributes."""

    outputs: Mapping[str, Sequence[Buffer]]
    """By slot; a slot that the op lacks is missing. Sizes that the data decides are at their bounds."""
    count: Scratch
    """An int32 for each `UpTo.count` in the kernel's rule, up to 64. The kernel writes the true sizes here.

    It lays an output out densely at its true shape. If a size `grows` beyond the room in `outputs`, the kernel still
    reports it, but writes nothing past that room. It is then launched again with more.
    """
    multiprocessors: int
    status: Buffer | None = None
    """For a kernel with `checks`: one int32, cleared before the launches. Write a failed check's number, from 1."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """An op as CUDA source.

    Attributes:
        op: The op type. Its converter gives the schema and the reference.
        source: CUDA C++ for NVRTC, with no text from a model in it.
        infer: `(*inputs, **attributes)` on `TensorType`s of fixed shape, giving those of the outputs as the reference
            gives its results, or None to leave that to the converter's `infer`. It raises `Unsupported` to decline,
            and `ValueError` for invalid sizes.
        launches: `(call, *inputs, **attributes)` on `Buffer`s, called once for each set of shapes. Any float32
            tensor may arrive, or be wanted, as float16 or bfloat16.
        faster: `(*inputs, **attributes)` on `TensorType`s at the optimal shapes: whether `kernels = "auto"` takes
            the kernel although the op has layers. Without it, layers win.
        if_empty: By slot, what an output is instead when the count is 0, for an op that never gives an empty one.
        checks: The messages of the faults that it can report through `call.status`.
        checked_slot: The optional input that they are about. Without it, an op has no status word to pay for.
    """

    op: str
    source: str
    infer: Callable[..., Any]
    launches: Callable[..., Sequence[Launch]]
    faster: Callable[..., bool] | None = None
    if_empty: Mapping[str, Array] = field(default_factory=dict)
    checks: Sequence[str] = ()
    checked_slot: str | None = None
