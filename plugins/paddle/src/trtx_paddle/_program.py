"""A model as either file format gives it, before it is lowered to a graph."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trtx import Op, TensorType, TrtxError
from trtx.ext import BFLOAT16
from trtx_paddle._files import EXPORT

_NUMPY = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8", 21: "int8",
    23: "complex64", 24: "complex128",
}  # fmt: skip
DTYPES: dict[int, np.dtype[Any]] = {22: BFLOAT16, **{number: np.dtype(name) for number, name in _NUMPY.items()}}
"""By Paddle's VarType number."""
VAR_TYPES = {dtype.name: number for number, dtype in DTYPES.items()}
UNSUPPORTED_TYPES = {19: "size_t", 32: "float8_e4m3fn", 33: "float8_e5m2", 36: "uint16", 37: "uint32", 38: "uint64"}
"""Paddle's other element types."""
MAX_RANK = 9  # Paddle's own


@dataclass(frozen=True)
class Variable:
    """An attribute whose value is in one tensor or, if `itemised`, in a tensor for each element."""

    names: tuple[str, ...]
    itemised: bool
    is_list: bool


class Write(NamedTuple):
    """An op's `result` is what the user's program wrote into `target`."""

    target: str
    result: str
    is_in_place: bool = True
    """Whether Paddle's predictor writes there too."""


@dataclass
class Program:
    """Ops in classic spelling, in the order in which they run. An attribute can be a `Variable`."""

    label: str
    inputs: dict[str, TensorType] = field(default_factory=dict)
    weights: dict[str, TensorType] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    types: dict[str, TensorType] = field(default_factory=dict)
    """As declared. Element types and ranks can be trusted, sizes cannot."""
    writes: dict[str, Write] = field(default_factory=dict)
    """By their result."""
    is_json: bool = False
    before_paddle_3: bool = False
    """Whether the file says that an earlier release wrote it. Those take no negative indices."""

    def read_names(self) -> set[str]:
        return set(self.outputs).union(*map(reads, self.ops))

    def require_outputs(self) -> None:
        if not self.outputs:
            raise TrtxError(f"{self.label} has no outputs: it is cut short, or a training program. {EXPORT}")


def reads(op: Op) -> list[str]:
    return [*op.reads, *(name for value in op.attrs.values() if isinstance(value, Variable) for name in value.names)]


def rename(op: Op, read: Mapping[str, str], written: Mapping[str, str]) -> Op:
    """The op with other names for some of the tensors that it reads and writes."""
    if read.keys().isdisjoint(reads(op)) and written.keys().isdisjoint(op.writes):
        return op
    inputs = {slot: [read.get(name, name) for name in names] for slot, names in op.inputs.items()}
    outputs = {slot: [written.get(name, name) for name in names] for slot, names in op.outputs.items()}
    variables = {
        key: replace(value, names=tuple(read.get(name, name) for name in value.names))
        for key, value in op.attrs.items()
        if isinstance(value, Variable)
    }
    return Op(op.type, inputs, outputs, {**op.attrs, **variables})


def declared(dtype: np.dtype[Any], dims: Sequence[int]) -> TensorType:
    if len(dims) > MAX_RANK:
        raise ValueError(f"a tensor has {len(dims)} axes")
    return TensorType(dtype, [max(size, -1) for size in dims])


def unsupported_type(label: str, what: str, type_: str) -> TrtxError:
    """For a sound file."""
    return TrtxError(
        f"{label} has {what} of the type {type_}, which trtx does not support. Export the model with dense tensors of "
        "float32, float16, bfloat16, bool or signed integers."
    )


def control_flow(label: str, types: Sequence[str]) -> TrtxError:
    return TrtxError(
        f"{label} has control flow ({', '.join(dict.fromkeys(types))}), which trtx does not convert. Export the model "
        "again with no `if` or loop that depends on a tensor: fix the input's shape, use paddle.where, or leave the "
        "post-processing out."
    )


def warn_of_state(label: str, weight: str) -> None:
    warnings.warn(
        f"{label} changes its weight {weight!r} as it runs. Paddle keeps that for the next run; "
        "trtx starts each run from the saved value.",
        stacklevel=2,
    )


@contextmanager
def malformed(what: str) -> Iterator[None]:
    """Report a file whose structure is not what its format prescribes."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise TrtxError(f"{what} is damaged: {cause}. Copy or export the model again.") from error
