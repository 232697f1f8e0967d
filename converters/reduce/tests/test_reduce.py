import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType

RANKED = {"Out": "y", "Indices": "i"}


def graph_of(op_type, shape, outputs, **attrs):
    return Graph({"x": TensorType("float32", shape)}, [Op(op_type, {"X": "x"}, outputs, attrs)], [*outputs.values()])


def test_sort_beyond_the_limit_of_tensorrt_falls_back_without_kernels():
    graph, shapes = graph_of("argsort", [-1], RANKED), {"x": ((1,), (8,), (4000,))}
    with pytest.warns(trtx.FallbackWarning, match="3840"):
        model = trtx.compile(graph, device="simulator", shapes=shapes, kernels="never")
    assert model.run({"x": -np.arange(4000, dtype=np.float32)})["i"].tolist() == list(range(3999, -1, -1))


def test_top_k_takes_the_first_of_equals():
    graph, x = graph_of("top_k_v2", [5], RANKED, k=3), {"x": np.array([1, 3, 1, 3, 0], np.float32)}
    assert trtx.reference(graph, x)["i"].tolist() == [1, 3, 0]
    assert trtx.compile(graph, device="simulator").run(x)["i"].tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    ("op_type", "outputs", "attrs", "message"),
    [
        ("top_k_v2", RANKED, {"k": 4}, "k must be"),
        ("reduce_sum", {"Out": "y"}, {"dim": [-3]}, "axis -3"),
        ("arg_max", {"Out": "y"}, {"axis": 0, "dtype": 5}, "dtype must be"),
    ],
)
def test_invalid_ops_are_named(op_type, outputs, attrs, message):
    graph = graph_of(op_type, [2, 3], outputs, **attrs)
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.reference(graph, {"x": np.ones((2, 3), np.float32)})
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.compile(graph, device="simulator")


@pytest.mark.parametrize("op", ["arg_max", "arg_min"])
@pytest.mark.parametrize(("keepdims", "flatten", "right"), [(True, False, [0]), (True, True, 0), (False, False, 0)])
def test_the_extreme_of_a_0d_tensor_has_paddles_shape(op, keepdims, flatten, right):
    graph, inputs = graph_of(op, [], {"Out": "y"}, axis=0, keepdims=keepdims, flatten=flatten), {"x": np.float32(3)}
    assert trtx.reference(graph, inputs)["y"].tolist() == right
    assert trtx.compile(graph, device="simulator", fallback="error").run(inputs)["y"].tolist() == right
