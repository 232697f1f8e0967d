"""Makes sizes of the integers in a tensor, for an op whose sizes they decide.

TensorRT computes sizes before an engine runs, from the shapes of its inputs. So one op turns each integer into the
length of an empty tensor, which a device learns as it does any count. Another reads those lengths back, which is
arithmetic on sizes like any other. The op itself is then converted as ever.
"""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from trtx._ir.graph import Notes, Op, renamed, unused_name
from trtx._ir.traits import MakesSizes, Moves, Pointwise
from trtx._ir.value import Value
from trtx._passes.context import Context
from trtx._passes.layer_elements import MOST_ELEMENTS

_OFFSET = 1 << 30
"""Added to each integer, since a length cannot be negative."""


class _Scope(Protocol):
    """A graph or a region under construction."""

    ops: list[Op]
    values: dict[str, Value]

    def add(self, op: Op) -> None: ...

    def declare(self, name: str, value: Value | None) -> None: ...


class Measurer:
    def __init__(self, scope: _Scope, context: Context) -> None:
        self._scope, self._ops, self._values, self._context = scope, scope.ops, scope.values, context
        self._measured: dict[str, str] = {}
        offered = ((type_, one.trait(MakesSizes)) for type_, one in context.catalog.converters.items())
        self._types = next(((type_, trait.back) for type_, trait in offered if trait), None)

    def can_measure(self, name: str) -> bool:
        shape = self._values[name].type.shape
        is_small = -1 not in shape and 0 < math.prod(shape) <= MOST_ELEMENTS
        return self._types is not None and is_small and self._values[name].dtype in (np.int32, np.int64)

    def measured(self, name: str, reader: Op) -> str:
        """A tensor with the same elements, which are symbols."""
        if self._values[name].elements is not None:
            return name
        if name not in self._measured:
            self._measured[name] = self._from_its_sources(name, reader) or self._from_lengths(name, reader)
        return self._measured[name]

    def _from_its_sources(self, name: str, reader: Op) -> str | None:
        """Behind an op that only gathers integers, so that a constant stays one and a size is one symbol everywhere."""
        op = next((op for op in reversed(self._ops) if name in op.writes), None)
        if op is None or op.notes.no_layers or len(op.writes) > 1 or not self._only_copies(op):
            return None
        unknown = [source for source in dict.fromkeys(op.reads) if self._values[source].elements is None]
        if not all(map(self.can_measure, unknown)) or sum(map(self._count, unknown)) > self._count(name):
            return None
        names = {source: self.measured(source, reader) for source in unknown}
        copy = unused_name(f"{name}~sizes", self._values)
        self._scope.add(renamed(op, {**names, name: copy}))
        return copy if copy in self._values and self._values[copy].elements is not None else None

    def _only_copies(self, op: Op) -> bool:
        trait = self._context.catalog.trait
        is_cast = len(op.reads) == 1 and self._values[op.reads[0]].dtype != self._values[op.writes[0]].dtype
        return bool(trait(op, Moves) or (is_cast and trait(op, Pointwise)))

    def _count(self, name: str) -> int:
        return math.prod(self._values[name].type.shape)

    def _from_lengths(self, name: str, reader: Op) -> str:
        assert self._types
        (forth, back), values, value = self._types, self._values, self._values[name]
        elements, lengths = np.empty(value.type.shape, object), []
        for index in range(elements.size):
            text = f"{name}({index})" if elements.size > 1 else name
            elements.flat[index] = number = self._context.symbols.of_data(text, least=1 - _OFFSET, most=_OFFSET - 1)
            lengths.append(unused_name(f"{name}~length{index}", values))
            self._scope.declare(lengths[-1], Value(np.dtype(np.int32), (0, number + _OFFSET), guarded=True))
        self._scope.declare(result := unused_name(f"{name}~sizes", values), Value(value.dtype, value.shape, elements))
        notes = Notes(reader.notes.origins, no_kernel="it has no kernel")
        no_kernel = notes.no_kernel * (forth not in self._context.catalog.kernels)
        counting = replace(notes, no_layers="the values of a tensor decide its sizes", no_kernel=no_kernel)
        attrs = {"offset": _OFFSET, "shape": list(elements.shape), "dtype": value.dtype.name}
        self._ops.append(Op(forth, {"X": name}, {"Out": lengths}, {"offset": _OFFSET}, notes=counting))
        self._ops.append(Op(back, {"X": lengths}, {"Out": result}, attrs, notes=notes))
        return result
