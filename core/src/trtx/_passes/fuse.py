"""Replaces the regions that fusers have kernels for, each by one op."""

from collections.abc import Sequence
from dataclasses import replace

from trtx._ir.fusion import Fusion
from trtx._ir.graph import FUSED, Graph, Notes, Op, Region
from trtx._ir.types import FLOAT16
from trtx._passes.context import Context


def may_fuse(context: Context) -> bool:
    return context.settings.dtype == FLOAT16 and context.settings.kernels != "never" and context.checked


def fuse(graph: Graph, context: Context) -> Graph:
    """Each of the context's fusers is given what those before it have left."""
    for fuser in context.fusers if may_fuse(context) else ():
        spared = [
            op for op in graph.ops if context.spared and not context.spared.isdisjoint(map(str, op.notes.origins))
        ]
        if fusions := fuser.fuse(graph, context.catalog, context.stopwatch, spared):
            graph = _replaced(graph, fuser.name, fusions)
    return graph


def _replaced(graph: Graph, fuser: str, fusions: Sequence[Fusion]) -> Graph:
    fused = {}
    for fusion in fusions:
        fused.update(dict.fromkeys(fusion.ops, _as_op(graph, fuser, fusion)))
    ops = list(dict.fromkeys(fused.get(op, op) for op in graph.ops))
    # An op that only gave sizes may measure a tensor that is gone, so it is dropped before the graph is checked.
    writer = {name: op for op in ops for name in op.writes}
    needed, names = set[Op](), list(graph.outputs)
    while names:
        if (op := writer.get(names.pop())) and op not in needed:
            needed.add(op)
            names += op.reads
    return replace(graph, ops=[op for op in ops if op in needed])


def _as_op(graph: Graph, fuser: str, fusion: Fusion) -> Op:
    members = set(fusion.ops)
    ops = [op for op in graph.ops if op in members]
    read = {name for op in ops for name in op.reads} - {name for op in ops for name in op.writes}
    inputs = {name: graph.values[name].type for name in sorted(read - graph.weights.keys())}
    weights = {name: graph.weights[name] for name in sorted(read & graph.weights.keys())}
    region = Region(Graph(inputs, ops, fusion.outputs, weights, graph.values), tuple(dict.fromkeys(fusion.inputs)))
    origins = tuple(dict.fromkeys(origin for op in ops for origin in op.notes.origins))
    notes = Notes(origins, site="fused", fusion=fusion)
    return Op(FUSED, {}, {"Out": fusion.outputs}, {"fuser": fuser}, {"body": region}, notes)
