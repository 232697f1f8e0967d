"""Removes the ops that read only constants."""

from dataclasses import replace

from trtx._ir.graph import Graph
from trtx._passes.context import Context


def fold(graph: Graph, context: Context) -> Graph:
    """Turn the results that weights alone decide into weights. The op that writes an output stays."""
    outputs, weights, left = set(graph.outputs), dict(graph.weights), []
    for op in graph.ops:
        results = {name: graph.values[name].constant for name in op.writes if name in graph.values}
        known = {name: constant for name, constant in results.items() if constant is not None}
        if known and outputs.isdisjoint(op.writes) and all(name in weights for name in op.reads):
            weights.update(known)
        else:
            left.append(op)
    return replace(graph, ops=left, weights=weights).with_outputs(graph.outputs)
