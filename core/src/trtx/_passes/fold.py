"""Removes the ops that read only constants."""

from dataclasses import replace

from trtx._ir.graph import Graph
from trtx._passes.context import Context


def fold(graph: Graph, context: Context) -> Graph:
    """Turn the results that weights alone decide into weights. An op stays if it writes an output or is disabled."""
    outputs, weights, left = set(graph.outputs), dict(graph.weights), []
    for op in graph.ops:
        results = {name: graph.values[name].constant for name in op.writes if name in graph.values}
        known = {name: constant for name, constant in results.items() if constant is not None}
        stays = op.type in context.settings.disable_ops or not outputs.isdisjoint(op.writes)
        if known and not stays and all(name in weights for name in op.reads):
            weights.update(known)
        else:
            left.append(op)
    return replace(graph, ops=left, weights=weights).with_outputs(graph.outputs)
