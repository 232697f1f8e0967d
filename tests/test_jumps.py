"""Rewrites leave alone only the inputs at which an op jumps."""

from trtx import Graph, Op, TensorType
from trtx.ext import Settings, graph_after


def test_the_grid_of_a_sampler_is_not_rounded_anew_but_its_image_may_be():
    shape, ops = (1, 2, 2, 2), []
    for name in ("x", "grid"):
        ops.append(Op("scale", {"X": name}, {"Out": f"{name}1"}, {"scale": 3.0}))
        ops.append(Op("scale", {"X": f"{name}1"}, {"Out": f"{name}2"}, {"scale": 0.1}))
    ops.append(Op("grid_sampler", {"X": "x2", "Grid": "grid2"}, {"Output": "out"}, {"mode": "nearest"}))
    graph = Graph(dict.fromkeys(("x", "grid"), TensorType("float32", shape)), ops, ["out"], {})
    rewritten = graph_after("rewrite", graph, Settings.of(graph))
    assert {op.writes[0] for op in rewritten.ops} == {"x2", "grid1", "grid2", "out"}
