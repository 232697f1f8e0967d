"""Writes classic ops as formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx import Converter, Op, TensorType, Unsupported
from trtx_paddle._constants import Constants
from trtx_paddle._program import MAX_RANK, VAR_TYPES
from trtx_paddle._versions import Names

BOOL, INT32, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)


class Builder:
    """Collects the ops that stand in for one op of the program."""

    def __init__(self, names: Names, types: Mapping[str, TensorType], constants: Constants) -> None:
        self.types, self.constants = types, constants
        self.stacked: dict[str, tuple[str, ...]] = {}
        """The parts of each tensor that is a stack of scalars."""
        self._names, self._stem = names, ""
        self._ops: list[Op] = []

    def begin(self, op: Op) -> None:
        self._stem = next(iter(op.writes), op.type)

    def take(self) -> list[Op]:
        ops, self._ops = self._ops, []
        return ops

    def record(self, op: Op, converter: Converter | None) -> None:
        self.constants.follow(op, converter)
        is_shape = op.type == "stack" and op.writes and len(op.reads) <= MAX_RANK
        if is_shape and all(name in self.types and not self.types[name].ndim for name in op.reads):
            self.stacked[op.writes[0]] = op.reads

    def value(self, name: str) -> Value:
        return Value(self, name, self.types[name].dtype if name in self.types else None)

    def own(self, value: Value) -> Value:
        """The value as the result of one of the collected ops, so that it can be renamed."""
        return value if any(value.name in op.writes for op in self._ops) else value.op("assign")

    def add(
        self, type_: str, inputs: Mapping[str, Value | Sequence[Value] | None], dtype: Any, slot: str, /, **attrs: Any
    ) -> Value:
        slots = {
            key: [given.name] if isinstance(given, Value) else [value.name for value in given or ()]
            for key, given in inputs.items()
        }
        result = self.fresh(dtype)
        self.emit(Op(type_, slots, {slot: result.name}, attrs))
        return result

    def fresh(self, dtype: Any) -> Value:
        """A tensor for an op to write."""
        return Value(self, self._names.like(self._stem), dtype)

    def emit(self, op: Op) -> None:
        self._ops.append(op)

    def full(self, value: float, dtype: np.dtype[Any], shape: Sequence[int] = ()) -> Value:
        return self.add("fill_constant", {}, dtype, "Out", shape=list(shape), value=value, dtype=VAR_TYPES[dtype.name])


@dataclass(frozen=True)
class Value:
    """A tensor. Keywords of `op` that hold values are further input slots; the others are attributes."""

    builder: Builder
    name: str
    known_dtype: np.dtype[Any] | None

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.known_dtype is None:
            raise Unsupported(f"The model does not declare the type of {self.name!r}.")
        return self.known_dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """As the model declares it."""
        if self.name not in self.builder.types:
            raise Unsupported(f"The model does not declare the shape of {self.name!r}.")
        return self.builder.types[self.name].shape

    def op(self, type_: str, takes: str = "X", gives: str = "Out", as_type: Any = None, /, **rest: Any) -> Value:
        slots = {key: value for key, value in rest.items() if isinstance(value, Value)}
        attrs = {key: value for key, value in rest.items() if key not in slots}
        dtype = self.known_dtype if as_type is None else as_type
        return self.builder.add(type_, {takes: self, **slots}, dtype, gives, **attrs)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.builder.full(other, self.dtype)

    def cast(self, dtype: np.dtype[Any]) -> Value:
        if self.known_dtype is not None and self.known_dtype == dtype:
            return self
        return self.op("cast", "X", "Out", dtype, out_dtype=VAR_TYPES[dtype.name])

    def compare(self, type_: str, other: Value | float) -> Value:
        return self.op(type_, "X", "Out", BOOL, Y=self.like(other))

    def where(self, then: Value | float, otherwise: Value | float) -> Value:
        """All three broadcast, and a number takes the type of the other choice."""
        typed = next(choice for choice in (then, otherwise) if isinstance(choice, Value))
        return typed.like(then).op("where", Condition=self, Y=typed.like(otherwise))

    def sizes(self) -> Value:
        return self.op("shape", "Input", "Out", INT32)

    def item(self, index: int) -> Value:
        """An element of a vector, with shape [1]."""
        return self.op("slice", "Input", axes=[0], starts=[index], ends=[index + 1])

    def reshape(self, *sizes: int) -> Value:
        return self.op("reshape2", shape=list(sizes))

    def __add__(self, other: Value | float) -> Value:
        return self.op("elementwise_add", Y=self.like(other))

    def __sub__(self, other: Value | float) -> Value:
        return self.op("elementwise_sub", Y=self.like(other))

    def __mul__(self, other: Value | float) -> Value:
        return self.op("elementwise_mul", Y=self.like(other))

    def __truediv__(self, other: Value | float) -> Value:
        return self.op("elementwise_div", Y=self.like(other))
