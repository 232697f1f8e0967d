"""What a fuser asks of any op: whether it may take it, and which tensors its kernel would read."""

from collections.abc import Callable, Sequence
from typing import Protocol

from trtx._ir import forms
from trtx._ir.graph import Graph, Op


class HasSource(Protocol):
    @property
    def source(self) -> str: ...


def can_be_fused(op: Op, graph: Graph) -> bool:
    """Whether it would be layers, and computes more than sizes, from tensors whose types are known."""
    is_known = all(name in graph.values for name in (*op.reads, op.writes[0]))
    return op.notes.site == "layers" and is_known and graph.values[op.writes[0]].elements is None


def sources_of(op: Op, form: forms.Form | forms.Counting | HasSource) -> list[str]:
    """The tensors whose elements it reads, in the order in which its form names their slots."""
    if isinstance(form, forms.Formula | forms.Exact):
        slots = {slot: iter(names * len(form.operands)) for slot, names in op.inputs.items()}
        return [next(slots[one]) for one in form.operands if isinstance(one, str)]
    if isinstance(form, forms.Product):
        return [op.inputs[form.left][0], op.inputs[form.right][0]]
    if isinstance(form, forms.Take):
        return [op.inputs[form.source][0], op.inputs[form.index][0]]
    if isinstance(form, forms.Join):
        return list(op.inputs[form.sources])
    return [] if isinstance(form, forms.Convolution) else [op.inputs[form.source][0]]


def needed_reads(graph: Graph, reads_of: Callable[[Op], Sequence[str]]) -> dict[Op, Sequence[str]]:
    """What each needed op reads, in order. A fused op reads no sizes, which can leave other ops unneeded."""
    needed, reads = set(graph.outputs), dict[Op, Sequence[str]]()
    for op in reversed(graph.ops):
        if not needed.isdisjoint(op.writes):
            needed.update(reads.setdefault(op, reads_of(op)))
    return dict(reversed(reads.items()))
