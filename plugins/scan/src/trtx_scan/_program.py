"""One op with its tensors and attributes, and the case that runs it."""

import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx import Array, Converter, Graph, Op
from trtx.ext import Expands, evaluate, installed
from trtx.tooling import evaluate_graph, op_table
from trtx_scan._draw import Drawer, Drawn, Size
from trtx_scan._signature import from_signature

Table = dict[str, Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Program:
    converter: Converter
    precision: str
    slots: Mapping[str, str | list[str]]
    attrs: Mapping[str, Any]
    tensors: Mapping[str, Drawn]
    corners: Mapping[str, tuple[Shape, Shape, Shape]]
    """The min, opt and max of each input that has a dynamic size."""

    @property
    def values(self) -> dict[str, Array]:
        return {name: tensor.values for name, tensor in self.tensors.items()}

    def output_slots(self) -> dict[str, str | list[str]]:
        """Names for the results, of which only the reference knows the number."""
        op, schema = Op(self.converter.op, self.slots, {}, self.attrs), self.converter.schema
        with np.errstate(all="ignore"):
            result = self.converter.reference(*schema.arguments(op, self.values.__getitem__), **schema.attributes(op))
        slots = self.converter.outputs or ("Out",)
        named: dict[str, str | list[str]] = {}
        for slot, found in zip(slots, result if len(slots) > 1 else [result], strict=True):
            stem = slot.lower()
            while any(name.startswith(stem) for name in self.tensors):
                stem += "_out"
            if found is not None:
                named[slot] = [f"{stem}{n}" for n in range(len(found))] if isinstance(found, list | tuple) else stem
        return named

    def reference(self, outputs: Mapping[str, str | list[str]], values: Mapping[str, Array]) -> dict[str, Array]:
        return evaluate(self.converter, Op(self.converter.op, self.slots, outputs, self.attrs), values.__getitem__)

    def table(self, outputs: Mapping[str, str | list[str]]) -> Table:
        """The keys of a `[[case]]`, with every value written out."""
        op = {"type": self.converter.op, "inputs": self.slots, "outputs": outputs, "attrs": self.attrs}
        table = {
            "precisions": [self.precision],
            "shapes": ["dynamic" if self.corners else "static"],
            "ops": [{key: value for key, value in op.items() if value}],
            "inputs": {name: self._entry(name) for name, tensor in self.tensors.items() if not tensor.constant},
            "weights": {name: self._entry(name) for name, tensor in self.tensors.items() if tensor.constant},
        }
        return {key: value for key, value in table.items() if value}

    def _entry(self, name: str) -> Table:
        values = self.tensors[name].values
        entry: Table = {"shape": list(values.shape), "dtype": values.dtype.name}
        if name in self.corners:
            low, best, high = map(list, self.corners[name])
            pattern = [least if least == most else -1 for least, most in zip(low, high, strict=True)]
            entry |= {"shape": pattern, "min": low, "opt": best, "max": high, "run": [entry["shape"]]}
        if values.dtype.kind == "c":
            return {**entry, "value": [[value.real, value.imag] for value in values.ravel().tolist()]}
        # The shortest digits that give the same float32.
        flat = [float(str(value)) for value in values.flat] if values.dtype == np.float32 else values.ravel().tolist()
        return {**entry, "value": flat}


@dataclass(frozen=True)
class SeveralOps(Program):
    """For an op that makes no sense alone, as one with regions or on tensor arrays. Its results are the last op's."""

    ops: Sequence[Op]

    def output_slots(self) -> dict[str, str | list[str]]:
        return {"Out": list(self.ops[-1].writes)}

    def reference(self, outputs: Mapping[str, str | list[str]], values: Mapping[str, Array]) -> dict[str, Array]:
        graph = Graph({}, self.ops, self.ops[-1].writes, values)
        return evaluate_graph(graph, {}, {**installed().converters, self.converter.op: self.converter})

    def table(self, outputs: Mapping[str, str | list[str]]) -> Table:
        return {**super().table(outputs), "ops": list(map(op_table, self.ops)), "outputs": list(self.ops[-1].writes)}


def draw_program(converter: Converter, draw: Drawer) -> Program:
    arguments = dict(converter.examples(draw) if converter.examples else from_signature(converter, draw))
    ops: Any = arguments.pop("ops") if converter.trait(Expands) else None
    tensors: dict[str, Drawn] = {}

    def register(name: str, given: object) -> str:
        if isinstance(given, np.ndarray):
            given = Drawn(given.shape, given, constant=True, exact=True)
        if not isinstance(given, Drawn):
            raise TypeError(f"{name} is {given!r:.60}, not a drawn tensor or a NumPy array")
        name = next((known for known, tensor in tensors.items() if tensor is given), name)
        tensors[name] = given
        return name

    slots: dict[str, str | list[str]] = {}
    for name in list(arguments) if ops else ():
        register(name, arguments.pop(name))
    for slot in converter.schema.slots:
        given = arguments.pop(slot.parameter, None)
        if isinstance(given, list | tuple):
            slots[slot.name] = [register(f"{slot.parameter}{n}", item) for n, item in enumerate(given)]
        elif given is not None:
            slots[slot.name] = register(slot.parameter, given)

    fixed = {id(size) for tensor in tensors.values() if tensor.constant for size in tensor.sizes}
    if ops:
        corners = _corners(tensors, fixed, draw) if draw.dynamic else {}
        return SeveralOps(converter, draw.precision, {}, {}, tensors, corners, ops)
    attrs = {_spelled(name): _plain(value, fixed) for name, value in arguments.items() if value is not None}
    op = Op(converter.op, slots, {}, attrs)
    converter.schema.arguments(op, str)  # these two name what the description misspells or leaves out
    converter.schema.attributes(op)
    corners = _corners(tensors, fixed, draw) if draw.dynamic else {}
    return Program(converter, draw.precision, slots, attrs, tensors, corners)


def _spelled(parameter: str) -> str:
    return parameter[:-1] if parameter.endswith("_") and keyword.iskeyword(parameter[:-1]) else parameter


def _plain(value: Any, fixed: set[int]) -> Any:
    """An attribute as TOML holds it. A size that it contains can no longer vary, and joins `fixed`."""
    if isinstance(value, Size):
        fixed.add(id(value))
        return int(value)
    if isinstance(value, list | tuple):
        return [_plain(item, fixed) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _corners(tensors: Mapping[str, Drawn], fixed: set[int], draw: Drawer) -> dict[str, tuple[Shape, Shape, Shape]]:
    sizes = {id(size): size for tensor in tensors.values() for size in tensor.sizes if isinstance(size, Size)}
    free = [size for key, size in sizes.items() if key not in fixed and size.low < size.high]
    varying = [size for size in free if draw.choice(False, True, True, True)]
    tuned = draw.integer(0, 2)
    spans = {id(size): (size.low, (size.high, size.low, int(size))[tuned], size.high) for size in varying}
    corners = {}
    for name, tensor in tensors.items():
        if any(id(size) in spans for size in tensor.sizes):
            low, best, high = zip(*(spans.get(id(size), (int(size),) * 3) for size in tensor.sizes), strict=True)
            corners[name] = low, best, high
    return corners
