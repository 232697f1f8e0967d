"""Groups the ops into regions, each of which is one step on the device or the host."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtx._ir.graph import CAST, CONTROL, ENGINE, FUSED, HOST, KERNEL, UNTYPED, Graph, Op, Region, needed_ops
from trtx._passes.context import Context
from trtx._passes.partition import partition


def place(graph: Graph, context: Context) -> Graph:
    """Put the layers into as few engines as leave no cycle, with kernels, fused regions and host ops between them."""
    position = {op: index for index, op in enumerate(graph.ops)}
    repeated = {name: op for op in graph.ops for name in op.writes if _is_repeated(name, op, graph)}
    needed, blocks = set(graph.outputs), []
    for op in graph.ops:  # a disabled op runs on the host, even if engines repeat it for the sizes that it gives
        if op.type in context.settings.disable_ops:
            needed.update(name for name in op.writes if name in repeated)
    for item in reversed(partition(graph.ops, {op for op in graph.ops if op.notes.site != "layers"})):
        ops = item if isinstance(item, list) else [item]
        if outputs := [name for op in ops for name in op.writes if name in needed]:
            if isinstance(item, list):
                ops = sorted(_with_repeated(needed_ops(ops, outputs), repeated), key=position.__getitem__)
            kind = ENGINE if isinstance(item, list) else KERNEL if item.notes.site == "kernel" else HOST
            blocks.append(ops[0] if ops[0].type in (FUSED, *CONTROL) else _block(kind, ops, outputs, graph))
            needed.update(blocks[-1].reads)
    return replace(graph, ops=blocks[::-1])


def _is_repeated(name: str, op: Op, graph: Graph) -> bool:
    """Each engine makes its own casts. It also computes its own sizes: as inputs they would need ranges of values."""
    return op.type == CAST or (name in graph.values and graph.values[name].elements is not None)


def _with_repeated(ops: Sequence[Op], repeated: Mapping[str, Op]) -> set[Op]:
    members, stack = set(ops), list(ops)
    while stack:
        for name in stack.pop().reads:
            if name in repeated and repeated[name] not in members:
                members.add(repeated[name])
                stack.append(repeated[name])
    return members


def _block(kind: str, ops: Sequence[Op], outputs: Sequence[str], graph: Graph) -> Op:
    written = {name for op in ops for name in op.writes}
    read = [name for name in dict.fromkeys(name for op in ops for name in op.reads) if name not in written]
    captures = tuple(name for name in read if name not in graph.weights)
    inputs = {name: graph.values[name].type if name in graph.values else UNTYPED for name in captures}
    weights = {name: graph.weights[name] for name in read if name in graph.weights}
    body = Graph(inputs, ops, outputs, weights, graph.values)
    return Op(kind, {}, {"Out": outputs}, regions={"body": Region(body, captures)})
