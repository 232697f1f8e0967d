"""A graph as text."""

from collections.abc import Iterator

from trtx._ir.graph import Graph, Op
from trtx._ir.sizes import Symbolic, bounds_of

_LISTED_ELEMENTS = 8


def show_graph(graph: Graph) -> str:
    """A line for each input, op and output, and then the bounds of the symbols."""
    sizes = dict.fromkeys(size for value in graph.values.values() for size in value.shape if isinstance(size, Symbolic))
    return "\n".join(
        [
            *(f"input {_tensor(graph, name)}" for name in graph.inputs),
            *_ops(graph, ""),
            *(f"output {name}" for name in graph.outputs),
            *map(_symbol, sizes),
        ]
    )


def _symbol(size: Symbolic) -> str:
    low, high = bounds_of(size)
    known = f"is from {low} to {high}" if size.bounded else "has no proven bounds"
    return f"{size} = {size.formula} {known}" if size.formula else f"{size} {known}"


def _ops(graph: Graph, indent: str) -> Iterator[str]:
    for op in graph.ops:
        if op.regions:
            yield f"{indent}{', '.join(op.writes)} = {op.type}({', '.join(op.reads)}){_remarks(op)}"
        else:
            results = ", ".join(_tensor(graph, name) for name in op.writes if name in graph.values or not graph.values)
            slots = [f"{slot}={','.join(_operand(graph, name) for name in names)}" for slot, names in op.inputs.items()]
            attrs = [f"{name}={_shortened(value)}" for name, value in op.attrs.items()]
            yield f"{indent}{results or ', '.join(op.writes)} = {op.type}({', '.join([*slots, *attrs])}){_remarks(op)}"
        for region in op.regions.values():
            yield from _ops(region.graph, indent + "    ")


def _tensor(graph: Graph, name: str) -> str:
    if name not in graph.values:
        return f"{name}: {graph.inputs[name]}" if name in graph.inputs else name
    value = graph.values[name]
    facts = [value.layout.value, "guarded" * value.guarded]
    if value.elements is not None and value.elements.size <= _LISTED_ELEMENTS:
        facts.append(f"holding {value.elements.tolist()}")
    noted = ", ".join(filter(None, facts))
    return f"{name}: {value.dtype.name}{list(value.shape)}" + (f" ({noted})" if noted else "")


def _operand(graph: Graph, name: str) -> str:
    return f"{name}{list(graph.weights[name].shape)}" if name in graph.weights else name


def _shortened(value: object) -> str:
    if isinstance(value, list | tuple) and len(value) > _LISTED_ELEMENTS:
        return f"[{len(value)} items]"
    return repr(value)


def _remarks(op: Op) -> str:
    notes = op.notes
    remarks = [
        f"in {notes.dtype.name}" if notes.dtype else "",
        f"passes on an overflow in {', '.join(notes.passes_on)}" if notes.passes_on else "",
        f"checks {', '.join(notes.watches)} for overflow" if notes.watches else "",
        {"layers": "", "kernel": "as a kernel", "host": f"on the host, because {notes.reason}"}[notes.site],
        f"for {', '.join(map(str, notes.origins))}"
        if notes.origins and list(map(str, notes.origins)) != [str(op)]
        else "",
    ]
    return f"  # {'; '.join(filter(None, remarks))}" if any(remarks) else ""
