"""A model as either file format gives it, before it is lowered to a graph."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trtx import Op, TensorType, TrtxError
from trtx.ext import BFLOAT16
from trtx_paddle._files import EXPORT, Damage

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
ARRAY = TensorType(object, [-1])
"""The declared type of a tensor array."""


@dataclass(frozen=True)
class Variable:
    """An attribute whose value is in one tensor or, if `itemised`, in a tensor for each element."""

    names: tuple[str, ...]
    itemised: bool
    is_list: bool


@dataclass(frozen=True)
class Block:
    """An attribute that holds ops, and becomes a region.

    Attributes:
        captures: For each tensor that it reads from outside, by its own name for it, the name that it has there.
        writes: As in `Program`.
    """

    parameters: tuple[str, ...]
    ops: tuple[Op, ...]
    results: tuple[str, ...]
    captures: Mapping[str, str]
    writes: Mapping[str, "Write"]

    @classmethod
    def of(
        cls,
        parameters: Sequence[str],
        ops: Sequence[Op],
        results: Sequence[str],
        writes: Mapping[str, "Write"] | None = None,
    ) -> "Block":
        """It captures what is read before it is written."""
        own, captures = set(parameters), dict[str, str]()
        for op in ops:
            captures |= {name: name for name in reads(op) if name not in own}
            own.update(op.writes)
        captures |= {name: name for name in results if name not in own}
        return cls(tuple(parameters), tuple(ops), tuple(results), captures, writes or {})


class Write(NamedTuple):
    """An op's `result` is what the user's program wrote into `target`."""

    target: str
    result: str
    is_in_place: bool = True
    """Whether Paddle's predictor writes there too."""


class Positions(NamedTuple):
    """The slots that were made up for a JSON op's operands and results, in order, and whether each holds a vector."""

    operands: Mapping[str, bool]
    results: Mapping[str, bool]


@dataclass
class Program:
    """Ops in classic spelling, in the order in which they run. An attribute can be a `Variable` or a `Block`."""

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
    positions: dict[str, Positions] = field(default_factory=dict)
    """For each type of JSON op that has neither a spelling nor a converter."""

    def read_names(self) -> set[str]:
        return set(self.outputs).union(*map(reads, self.ops))

    def require_outputs(self) -> None:
        if not self.outputs:
            raise TrtxError(f"{self.label} has no outputs: it is cut short, or a training program. {EXPORT}")


def reads(op: Op) -> list[str]:
    variables = (name for value in op.attrs.values() if isinstance(value, Variable) for name in value.names)
    captures = (name for value in op.attrs.values() if isinstance(value, Block) for name in value.captures.values())
    return [*op.reads, *variables, *captures]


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
    blocks = {
        key: replace(value, captures={inner: read.get(outer, outer) for inner, outer in value.captures.items()})
        for key, value in op.attrs.items()
        if isinstance(value, Block)
    }
    return Op(op.type, inputs, outputs, {**op.attrs, **variables, **blocks})


def with_inner(ops: Iterable[Op]) -> Iterator[Op]:
    """The ops, and those in their blocks."""
    for op in ops:
        yield op
        yield from with_inner(one for value in op.attrs.values() if isinstance(value, Block) for one in value.ops)


def placeholder(name: str, type_: TensorType) -> Op:
    """For a variable that has no value yet. Its declared type lets it pass through a loop or a branch."""
    if type_ == ARRAY:
        return Op("create_array", {}, {"Out": name})
    attrs = {"shape": [1 if size < 0 else size for size in type_.shape], "dtype": VAR_TYPES[type_.dtype.name]}
    return Op("fill_constant", {}, {"Out": name}, {**attrs, "value": 0.0})


def declared(dtype: np.dtype[Any], dims: Sequence[int]) -> TensorType:
    if len(dims) > MAX_RANK:
        raise Damage(f"a tensor has {len(dims)} axes")
    return TensorType(dtype, [max(size, -1) for size in dims])


def unsupported_type(label: str, what: str, type_: str) -> TrtxError:
    """For a sound file."""
    return TrtxError(
        f"{label} has {what} of the type {type_}, which trtx does not support. Export the model with dense tensors of "
        "float32, float16, bfloat16, bool or signed integers."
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
        raise TrtxError(f"{what} is damaged: {_cause(error)}. Copy or export the model again.") from error


def _cause(error: Exception) -> str:
    """Python's own words for a failure would mean nothing to the model's user."""
    if isinstance(error, Damage):
        return str(error)
    if isinstance(error, UnicodeError):
        return "it holds text that is not UTF-8"
    if isinstance(error, KeyError) and isinstance(error.args[0], str):
        return f"it lacks the entry {error}"
    return "a part of it is missing, or is not of the kind that Paddle writes there"
