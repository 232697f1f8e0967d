import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType


def graph_of(op_type, x, weights=None, **attrs):
    op = Op(op_type, {"X": "x", **{slot: slot for slot in weights or {}}}, {"Out": "y"}, attrs)
    return Graph({"x": TensorType(x.dtype, x.shape)}, [op], ["y"], weights or {})


@pytest.mark.parametrize(
    ("op_type", "attrs", "right"),
    [
        ("hard_shrink", {"threshold": 0.5, "inclusive": True}, [-0.5, 0, 0.5, 2]),
        ("thresholded_relu", {"threshold": 0.5, "value": 7.0}, [7, 7, 7, 2]),
    ],
)
def test_attributes_of_paddle_3(op_type, attrs, right):
    x = np.array([-0.5, 0.25, 0.5, 2], np.float32)
    graph = graph_of(op_type, x, **attrs)
    assert trtx.reference(graph, {"x": x})["y"].tolist() == right
    assert trtx.compile(graph, device="simulator").run({"x": x})["y"].tolist() == right


@pytest.mark.parametrize(
    ("op_type", "weights", "attrs", "message"),
    [
        ("clip", None, {"min": 2.0, "max": 1.0}, "greater than max"),
        ("softmax", None, {"axis": 2}, "axis 2"),
        ("prelu", {"Alpha": np.ones(1, np.float32)}, {"mode": "row"}, "mode must be"),
        ("prelu", {"Alpha": np.ones(1, np.float32)}, {"mode": "channel"}, "a slope for each channel"),
        ("prelu", {"Alpha": np.ones(3, np.float32)}, {"mode": "all"}, "does not fit"),
    ],
)
def test_invalid_ops_are_named(op_type, weights, attrs, message):
    x = np.ones((2, 3), np.float32)
    graph = graph_of(op_type, x, weights, **attrs)
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.reference(graph, {"x": x})
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.compile(graph, device="simulator")


@pytest.mark.parametrize(("op_type", "right"), [("relu", (2, 7)), ("relu6", (2, 6))])
def test_sizes_can_pass_through_as_floats(op_type, right):
    ops = [
        Op("shape", {"Input": "x"}, {"Out": "sizes"}),
        Op("cast", {"X": "sizes"}, {"Out": "floats"}, {"in_dtype": 2, "out_dtype": 5}),
        Op(op_type, {"X": "floats"}, {"Out": "kept"}),
        Op("cast", {"X": "kept"}, {"Out": "whole"}, {"in_dtype": 5, "out_dtype": 2}),
        Op("fill_constant", {"ShapeTensor": "whole"}, {"Out": "y"}, {"dtype": 5, "value": 1.0}),
    ]
    graph = Graph({"x": TensorType("float32", (-1, -1))}, ops, ["y"])
    model = trtx.compile(graph, shapes={"x": ((1, 1), (2, 2), (9, 9))}, device="simulator", fallback="error")
    assert model.run({"x": np.ones((2, 7), np.float32)})["y"].shape == right
