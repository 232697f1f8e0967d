"""Replaces the regions that fusers have kernels for, each by one op."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from trtx._ir.fusion import Fuser, Fusion
from trtx._ir.graph import FUSED, LOOP, Graph, Notes, Op, Region
from trtx._ir.types import FLOAT16
from trtx._passes.context import Context


def may_fuse(context: Context) -> bool:
    return context.settings.dtype == FLOAT16 and context.settings.kernels != "never" and context.checked


def asked(fusers: Iterable[Fuser], context: Context) -> list[Fuser]:
    """Those that may fuse the graph of this context, in their order."""
    in_loop = any(op.type == LOOP for op in context.holders)
    able = [fuser for fuser in fusers if may_fuse(context) and (in_loop or not fuser.for_loops)]
    return sorted(able, key=lambda fuser: not fuser.for_loops)


def fuse(graph: Graph, context: Context) -> Graph:
    """Each of the context's fusers is given what those before it have left."""
    for fuser in asked(context.fusers, context):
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
