"""The very low numbers of a mask are no overflow, and do not stop a true one from being noticed."""

import math
import warnings

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, OverflowWarning, TensorType
from trtx.ext import compare

KEEP = np.tril(np.ones((4, 4), bool))


def attention(mask, low):
    """Two layers that share a mask, which is fed or is filled in."""
    random, ops = np.random.default_rng(0), []
    weights = {f"w{n}": random.normal(0, 0.3, (4, 4)).astype(np.float32) for n in range(4)}

    def call(type, attrs=None, **inputs):
        ops.append(Op(type, inputs, {"Out": f"t{len(ops)}"}, attrs))
        return ops[-1].writes[0]

    x, feed = "x", {"x": random.normal(size=(1, 4, 4)).astype(np.float32)}
    feed["mask"] = np.where(KEEP, 0, low).astype(np.float32) if mask == "fed" else KEEP
    shared = call("unsqueeze2", {"axes": [0]}, X="mask")
    for layer in range(2):
        queries, keys = (call("matmul_v2", X=x, Y=f"w{2 * layer + n}") for n in range(2))
        scores = call("matmul_v2", {"trans_y": True}, X=queries, Y=keys)
        if mask == "fed":
            scores = call("elementwise_add", X=scores, Y=shared)
        else:
            scores = call("where", Condition=shared, X=scores, Y=call("fill_any_like", {"value": low}, X=scores))
        x = call("matmul_v2", X=call("softmax", X=scores), Y=x)
    inputs = {name: TensorType(one.dtype, (-1, 4, 4) if name == "x" else one.shape) for name, one in feed.items()}
    return Graph(inputs, ops, [x], weights), feed


@pytest.mark.parametrize("low", [-math.inf, -1e9])
@pytest.mark.parametrize("mask", ["fed", "filled"])
def test_a_mask_raises_no_alarm_but_an_overflow_does(mask, low):
    graph, feed = attention(mask, low)
    (name,), shapes = graph.outputs, {"x": ((1, 4, 4), (1, 4, 4), (2, 4, 4))}
    with trtx.compile(graph, precision="fp16", shapes=shapes, device="simulator", cache=False) as model:
        with warnings.catch_warnings():
            warnings.simplefilter("error", OverflowWarning)
            assert compare(model.run(feed)[name], trtx.reference(graph, feed)[name], "fp16").ok
        loud = {**feed, "x": feed["x"] * 2000}
        with pytest.warns(OverflowWarning):
            assert compare(model.run(loud)[name], trtx.reference(graph, loud)[name], "fp16").ok


def test_two_modest_scales_do_not_pass_an_overflow_off_as_a_mask():
    ops = [
        Op("matmul_v2", {"X": "x", "Y": "y"}, {"Out": "big"}),
        Op("scale", {"X": "big"}, {"Out": "less"}, {"scale": 2**-8}),
        Op("flip", {"X": "less"}, {"Out": "flipped"}, {"axis": [1]}),
        Op("scale", {"X": "flipped"}, {"Out": "logits"}, {"scale": 2**-8}),
        Op("softmax", {"X": "logits"}, {"Out": "out"}),
    ]
    feed = {"x": np.array([[300]], np.float32), "y": np.array([[-300, 1]], np.float32)}
    graph = Graph({name: TensorType(one.dtype, one.shape) for name, one in feed.items()}, ops, ["out"], {})
    with trtx.compile(graph, precision="fp16", device="simulator", cache=False) as model, pytest.warns(OverflowWarning):
        assert compare(model.run(feed)["out"], trtx.reference(graph, feed)["out"], "fp16").ok
