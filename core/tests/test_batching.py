"""Which engines may have their batch padded. The reference shows whether the samples really stay apart."""

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import Settings, plan


def step(type_, *more, **attrs):
    return type_, more, attrs


def reshape(*shape):
    return step("reshape2", shape=list(shape))


def transpose(*order):
    return step("transpose2", axis=list(order))


APART = {
    "a classifier": [step("pool2d", ksize=[2, 2], strides=[2, 2], pooling_type="max"), reshape(0, -1), step("softmax")],
    "rows": [reshape(-1, 16), step("softmax"), reshape(-1, 4, 16)],
    "the batch inside": [transpose(1, 0, 2, 3), step("softmax", axis=0), transpose(1, 0, 3, 2)],
    "attention": [step("matmul_v2", "c", trans_y=True), step("reduce_mean", dim=[2], keep_dim=False)],
    "a residual": [step("tanh"), step("elementwise_add", "c"), step("concat", "c", axis=1)],
}
MIXED = {
    "a softmax": [step("softmax", axis=0)],
    "a mean": [step("reduce_mean", dim=[0], keep_dim=True), step("elementwise_add", "c")],
    "a join": [step("concat", "c", axis=0)],
    "a reshape across samples": [reshape(4, -1), transpose(1, 0)],
    "a reshape of the batch inside": [transpose(1, 0, 2, 3), reshape(-1, 4, 4, 4)],
    "an op that says nothing": [step("flip", axis=[0])],
}


def graph_of(steps):
    ops, last = [Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"})], "c"
    for number, (type_, more, attrs) in enumerate(steps):
        inputs = {"X": [last, *more]} if type_ == "concat" else dict(zip("XY", [last, *more], strict=False))
        ops.append(Op(type_, inputs, {"Out": (last := f"t{number}")}, attrs))
    weights = {"w": np.random.default_rng(0).normal(size=(4, 2, 1, 1)).astype(np.float32)}
    return Graph({"x": TensorType("float32", [-1, 2, 4, 4])}, ops, [last], weights)


def may_pad(graph, shapes=((1, 2, 4, 4), (2, 2, 4, 4), (8, 2, 4, 4))):
    (engine,) = plan(graph, Settings.of(graph, precision="fp16", shapes={"x": shapes})).engines
    return engine.may_pad


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_a_batch_may_be_padded_only_if_that_changes_no_result(name):
    graph = graph_of({**APART, **MIXED}[name])
    x = np.random.default_rng(1).normal(size=(5, 2, 4, 4)).astype(np.float32)
    ((few,), (many,)) = (trtx.reference(graph, {"x": batch}).values() for batch in (x[:2], x))
    assert may_pad(graph) == np.allclose(few, many[: len(few)], atol=1e-5) == (name in APART)


def test_nor_if_its_size_is_computed_with_or_another_axis_varies():
    graph = graph_of([])
    sized = [
        Op("shape", {"Input": "c"}, {"Out": "s"}),
        Op("cast", {"X": "s"}, {"Out": "f"}, {"in_dtype": 2, "out_dtype": 5}),
        Op("elementwise_add", {"X": "c", "Y": "f"}, {"Out": "y"}),
    ]
    assert may_pad(graph)
    assert not may_pad(Graph(graph.inputs, [*graph.ops, *sized], ["y"], graph.weights))
    assert not may_pad(graph, ((1, 2, 4, 4), (2, 2, 4, 4), (8, 2, 4, 8)))


def test_a_batch_that_is_broadcast_along_another_axis_is_not_padded():
    """The graph is valid for 1 and for 4 samples, and with 4 each is given the others' maxima."""
    graph = graph_of([step("reduce_max", dim=[1, 2, 3], keep_dim=False), step("elementwise_sub", "c")])
    shapes = {"x": [(size, 2, 4, 4) for size in (1, 4, 4)]}
    (engine,) = plan(graph, Settings.of(graph, shapes=shapes)).engines
    assert not engine.may_pad
