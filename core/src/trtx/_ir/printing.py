"""A graph as text."""

import keyword
import re
from collections.abc import Iterator, Sequence

import numpy as np

from trtx._ir.catalog import Catalog
from trtx._ir.graph import CAST, CONTROL, OWN_OPS, Graph, Op
from trtx._ir.schema import Schema
from trtx._ir.sizes import Dim, Symbolic, bounds_of
from trtx._ir.value import Value

_LISTED_ELEMENTS = 8


def show_graph(graph: Graph, catalog: Catalog | None = None) -> str:
    """A line for each input, op and output, and then the bounds of the symbols.

    With a catalog, slots come in their op's own order, and attributes that have their default are left out.
    """
    sizes = _Sizes(graph)
    return "\n".join(
        [
            *(f"input {_tensor(graph, name, sizes)}" for name in graph.inputs),
            *_ops(graph, catalog, sizes, ""),
            *(f"output {_tensor(graph, name, sizes)}" for name in graph.outputs),
            *sizes.legend(),
        ]
    )


class _Sizes:
    """Gives each size that is computed from others a short name, since deep in a model its formula fills a line."""

    def __init__(self, graph: Graph) -> None:
        shapes = (value.shape for value in _values(graph))
        sizes = {size for shape in shapes for size in shape if isinstance(size, Symbolic)}
        made = {one for size in list(sizes)[:1] for one in size.symbols.known.values() if isinstance(one, Symbolic)}
        held = (value.elements for value in graph.values.values() if value.constant is None)
        texts = [
            *(size.formula or size.text for size in sizes),
            *(str(one.tolist()) for one in held if one is not None),
        ]
        words = set(re.findall(r"\w+", " ".join(texts)))
        for one in sorted(made, key=lambda one: -one.serial):  # the long formulas that those refer to by name
            if one.formula and one.text in words:
                sizes.add(one)
                words.update(re.findall(r"\w+", one.formula))
        self._sizes = sorted(sizes, key=lambda size: size.serial)
        derived = (size for size in self._sizes if size in made and size.root is not size)
        self._names = {size.text: f"s{number}" for number, size in enumerate(derived, 1)}

    def shape(self, shape: Sequence[Dim]) -> str:
        return f"[{', '.join(self._names.get(str(size), str(size)) for size in shape)}]"

    def shortened(self, text: str, but: str = "") -> str:
        for formula in sorted(self._names, key=len, reverse=True):
            if formula != but and formula in text:
                text = re.sub(rf"(?<![\w.]){re.escape(formula)}(?![\w.])", self._names[formula], text)
        return text

    def legend(self) -> Iterator[str]:
        for size in self._sizes:
            low, high = bounds_of(size)
            known = f"from {low} to {high}" if size.bounded else "with no proven bounds"
            if size.text in self._names:
                yield f"size {self._names[size.text]} = {self.shortened(size.formula or size.text, size.text)}, {known}"
            else:
                yield f"size {size}, {known}"


def _values(graph: Graph) -> Iterator[Value]:
    names = (*graph.inputs, *(name for op in graph.ops for name in op.writes))
    yield from (graph.values[name] for name in names if name in graph.values)
    yield from (value for op in graph.ops for region in op.regions.values() for value in _values(region.graph))


def _ops(graph: Graph, catalog: Catalog | None, sizes: _Sizes, indent: str) -> Iterator[str]:
    for op in graph.ops:
        if op.regions and (op.type in CONTROL or op.type not in OWN_OPS):
            yield from _holder(op, graph, catalog, sizes, indent)
        elif op.regions:
            yield f"{indent}{', '.join(op.writes)} = {op.type}({', '.join(op.reads)}){_remarks(op, graph)}"
            yield from _ops(op.regions["body"].graph, catalog, sizes, indent + "    ")
        else:
            schema = catalog.converters[op.type].schema if catalog and op.type in catalog.converters else None
            known = (name for name in op.writes if name in graph.values or not graph.values)
            results = ", ".join(_tensor(graph, name, sizes) for name in known)
            arguments = ", ".join([*_slots(op, graph, schema), *_attributes(op, schema)])
            yield f"{indent}{results or ', '.join(op.writes)} = {op.type}({arguments}){_remarks(op, graph)}"


def _holder(op: Op, graph: Graph, catalog: Catalog | None, sizes: _Sizes, indent: str) -> Iterator[str]:
    """A loop or a branch, with the parameters and results of each region."""
    results = ", ".join(_tensor(graph, name, sizes) for name in op.writes)
    attrs = (f"{name}={_literal(value)}" for name, value in op.attrs.items() if value not in (None, ()))
    yield f"{indent}{results} = {op.type}({', '.join([*_slots(op, graph, None), *attrs])}){_remarks(op, graph)}"
    for name, region in op.regions.items():
        inner = region.graph
        parameters = (_tensor(inner, one, sizes) if inner.values else one for one in region.parameters)
        yield f"{indent}  {name}({', '.join(parameters)}):"
        yield from _ops(inner, catalog, sizes, indent + "    ")
        yield f"{indent}    give {', '.join(_operand(inner, one) for one in region.results)}"


def _slots(op: Op, graph: Graph, schema: Schema | None) -> Iterator[str]:
    def place(name: str) -> int:
        return schema.slots.index(slot) if schema and (slot := schema.slot(name)) else 0

    for slot in sorted(op.inputs, key=place):
        operands = ", ".join(_operand(graph, name) for name in op.inputs[slot])
        yield f"{slot}=[{operands}]" if len(op.inputs[slot]) > 1 else f"{slot}={operands}"


def _attributes(op: Op, schema: Schema | None) -> Iterator[str]:
    defaults = {name: _literal(value) for name, value in (schema.attrs if schema else {}).items()}
    for name in sorted(op.attrs):
        value = op.attrs[name]
        if _literal(value) == defaults.get(name + "_" * keyword.iskeyword(name)):
            continue
        if isinstance(value, list | tuple) and len(value) > _LISTED_ELEMENTS:
            yield f"{name}=[{len(value)} items]"
        else:
            yield f"{name}={_literal(value)}"


def _literal(value: object) -> str:
    """Files hold most floats in 32 bits, so 0.2 would otherwise be 0.20000000298023224."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    with np.errstate(over="ignore"):
        if isinstance(value, float | np.floating) and float(np.float32(value)) == value:
            return str(np.float32(value))
    return repr(value)


def _tensor(graph: Graph, name: str, sizes: _Sizes) -> str:
    if name not in graph.values:
        return f"{name}: {graph.inputs[name]}" if name in graph.inputs else name
    value = graph.values[name]
    facts = [value.layout.value, "guarded" * value.guarded]
    if value.elements is not None and value.elements.size <= _LISTED_ELEMENTS:
        facts.append(f"holding {sizes.shortened(_literal(value.elements.tolist()))}")
    noted = ", ".join(filter(None, facts))
    return f"{name}: {value.dtype.name}{sizes.shape(value.shape)}" + (f" ({noted})" if noted else "")


def _operand(graph: Graph, name: str) -> str:
    """A weight is followed by its shape. One that is a few integers, or one number, is shown by its value."""
    if name not in graph.weights:
        return name
    weight = graph.weights[name]
    if weight.ndim < 2 and weight.size <= (_LISTED_ELEMENTS if weight.dtype.kind in "iub" else 1):
        return _literal(weight.tolist())
    return f"{name}{list(weight.shape)}"


def _remarks(op: Op, graph: Graph) -> str:
    notes = op.notes
    stored = {graph.values[name].dtype for name in op.writes if name in graph.values}
    merged = op.type != CAST and not op.regions and notes.origins and list(map(str, notes.origins)) != [str(op)]
    remarks = [
        f"from {' + '.join(origin.type for origin in notes.origins)}" if merged else "",
        f"computed in {notes.dtype.name}" if notes.dtype and stored != {notes.dtype} else "",
        f"passes on an overflow in {', '.join(notes.passes_on)}" if notes.passes_on else "",
        f"checks {', '.join(notes.watches)} for overflow" if notes.watches else "",
        {"kernel": "as a kernel", "host": f"on the host, because {notes.reason}"}.get(notes.site, ""),
    ]
    return f"  # {'; '.join(filter(None, remarks))}" if any(remarks) else ""
