"""The work in a model's convolutions and matrix products, from which its least time on a GPU follows."""

import math
from collections.abc import Mapping, Sequence

from trtx import Graph, Op
from trtx.ext import Filter, Settings, Weighted, accepted, graph_after, installed

_PRODUCTS = ("matmul", "matmul_v2", "bmm", "mul")
_FP16_BYTES = 2


def work_of(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The bytes of their inputs, weights and results in fp16, and their multiplications and additions."""
    graph = graph_after("fold", graph, Settings.of(graph, shapes=shapes))
    elements = terms = 0
    for op in (op for op in graph.ops if not op.regions):  # data decides how often a region runs
        if filter_ := _filter(op, graph):
            source, result = (_size(graph, name) for name in (op.inputs[filter_.source][0], op.writes[0]))
            places = source // filter_.inputs if filter_.transposed else result // filter_.outputs
            elements += source + filter_.weights.size + result
            terms += places * filter_.weights.size
        elif op.type in _PRODUCTS:
            left, transposed = (
                graph.values[op.reads[0]].type.shape,
                op.attrs.get("trans_x", op.attrs.get("transpose_X")),
            )
            elements += sum(_size(graph, name) for name in (*op.reads, op.writes[0]))
            terms += _size(graph, op.writes[0]) * left[-2 if transposed and len(left) > 1 else -1]
    return {"bytes": _FP16_BYTES * elements, "operations": 2 * terms}


def _size(graph: Graph, name: str) -> int:
    return math.prod(graph.values[name].type.shape)


def _filter(op: Op, graph: Graph) -> Filter | None:
    converter = installed().converters[op.type]
    if not (trait := converter.trait(Weighted)):
        return None
    types = converter.schema.arguments(op, lambda name: graph.values[name].type)
    return trait.read(*types, **accepted(trait.read, converter.schema.attributes(op)))
