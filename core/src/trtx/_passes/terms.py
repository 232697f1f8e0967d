"""Tensors that a rewrite is about to add, written as formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.catalog import Catalog
from trtx._ir.graph import Op
from trtx._ir.traits import Operator
from trtx._ir.types import Array

Operand: TypeAlias = "Term | str | Array"
"""A term, the name of a tensor in the graph, or a new constant. Give computed floats as float64."""


@dataclass(frozen=True, eq=False)
class Call:
    """An op that is not in the graph yet. Index it by an output slot for its result, or call `results`."""

    catalog: Catalog
    type: str
    inputs: Mapping[str, Operand | Sequence[Operand] | None]
    attrs: Mapping[str, object]
    counts: dict[str, int]

    def __getitem__(self, slot: str) -> Term:
        return self.results(slot, 1)[0]

    def results(self, slot: str, count: int) -> list[Term]:
        self.counts[slot] = count
        return [Term(self.catalog, (self, slot, index)) for index in range(count)]


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of the graph, or a result of a `Call`. The operators `+ - * /` broadcast, and take arrays too."""

    catalog: Catalog
    source: str | tuple[Call, str, int]

    __array_ufunc__ = None  # so that `array * term` comes here

    def op(self, type_: str, /, **attrs: Any) -> Term:
        """The one result of an op that takes this tensor in its first slot."""
        return self._through(type_, [self], attrs)

    def __add__(self, other: Operand) -> Term:
        return self._operator("+", self, other)

    def __sub__(self, other: Operand) -> Term:
        return self._operator("-", self, other)

    def __rsub__(self, other: Operand) -> Term:
        return self._operator("-", other, self)

    def __mul__(self, other: Operand) -> Term:
        return self._operator("*", self, other)

    def __truediv__(self, other: Operand) -> Term:
        return self._operator("/", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def _operator(self, symbol: str, *operands: Operand) -> Term:
        found = (type_ for type_, one in self.catalog.converters.items() if Operator(symbol) in one.traits)
        return self._through(next(found, symbol), operands, {})

    def _through(self, type_: str, operands: Sequence[Operand], attrs: Mapping[str, object]) -> Term:
        if not (converter := self.catalog.converters.get(type_)):  # the editor declines it
            return Call(self.catalog, type_, {}, {}, {})["Out"]
        inputs = {slot.name: operand for slot, operand in zip(converter.schema.slots, operands, strict=False)}
        return Call(self.catalog, type_, inputs, attrs, {})[next(iter(converter.outputs), "Out")]


class Spelling:
    """Terms as ops in order. `constants` are the arrays that they read, by their new names."""

    def __init__(self, results: Mapping[str, Term], fresh: Callable[[str], str]) -> None:
        self._fresh, self._hint = fresh, next(iter(results))
        self._names: dict[object, str] = {}
        for name, term in results.items():
            if isinstance(term.source, str) or self._names.setdefault(term.source, name) != name:
                raise TrtxError(f"a rewrite gives {name!r} no op of its own: use `bypass` for a tensor that exists")
        self.constants: dict[str, Array] = {}
        self._ops: dict[Call, Op] = {}
        for term in results.values():
            self._name(term)

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops.values())

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, Term):
            self.constants[name := self._fresh("weights")] = np.asarray(operand)
            return name
        if isinstance(operand.source, str):
            return operand.source
        call, slot, index = operand.source
        if call not in self._ops:
            inputs = {key: list(map(self._name, _listed(given))) for key, given in call.inputs.items()}
            outputs = {
                key: [self._names.get((call, key, at)) or self._fresh(self._hint) for at in range(count)]
                for key, count in call.counts.items()
            }
            self._ops[call] = Op(call.type, inputs, outputs, call.attrs)
        return self._ops[call].outputs[slot][index]


def _listed(given: Operand | Sequence[Operand] | None) -> Sequence[Any]:
    return () if given is None else given if isinstance(given, list | tuple) else [given]
