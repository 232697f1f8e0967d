import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError

X = np.array([[[[3, -1]], [[4, 0]]]], np.float32)
STATISTICS = {"Mean": [1, 2], "Variance": [3, 0]}


def graph_of(type_, weights, attrs):
    op = Op(type_, {"X": "x", **{slot: slot for slot in weights}}, {"Y" if "_" in type_ else "Out": "y"}, attrs)
    return Graph({"x": TensorType(X.dtype, X.shape)}, [op], ["y"], {k: np.float32(v) for k, v in weights.items()})


def by_reference(graph):
    return trtx.reference(graph, {"x": X})["y"]


def on_simulator(graph):
    return trtx.compile(graph, precision="fp32", device="simulator", fallback="error").run({"x": X})["y"]


@pytest.mark.parametrize("run", [by_reference, on_simulator])
@pytest.mark.parametrize(
    ("type_", "weights", "attrs", "right"),
    [
        ("batch_norm", STATISTICS, {"epsilon": 1.0, "is_test": False}, [1, -1, 2, -2]),
        ("batch_norm", STATISTICS, {"epsilon": 12.0, "trainable_statistics": True}, [0.5, -0.5, 0.5, -0.5]),
        (
            "batch_norm",
            STATISTICS,
            {"epsilon": 1.0, "trainable_statistics": True, "use_global_stats": True},
            [1, -1, 2, -2],
        ),
        ("instance_norm", {"Scale": [2, 3]}, {"epsilon": 12.0}, [1, -1, 1.5, -1.5]),
        ("group_norm", {"Bias": [0, 1]}, {"groups": 1, "epsilon": 4.75}, [1 / 2, -5 / 6, 11 / 6, 1 / 2]),
        ("lrn", {}, {"n": 3, "k": 1.0, "alpha": 1.0, "beta": 1.0}, [3 / 26, -1 / 2, 4 / 26, 0]),
        ("norm", {}, {"axis": 1}, [0.6, -1, 0.8, 0]),
    ],
)
def test_known_values(run, type_, weights, attrs, right):
    np.testing.assert_allclose(run(graph_of(type_, weights, attrs)).ravel(), right, atol=1e-6)


@pytest.mark.parametrize("run", [by_reference, on_simulator])
@pytest.mark.parametrize(
    ("type_", "weights", "attrs", "message"),
    [
        ("batch_norm", {"Mean": [0], "Variance": [1]}, {}, "2 channels"),
        ("batch_norm", STATISTICS, {"data_layout": "CHWN"}, "layout"),
        ("group_norm", {}, {"groups": 3}, "divide the number of channels"),
        ("layer_norm", {}, {"begin_norm_axis": 4}, "out of range"),
        ("lrn", {}, {"n": 4}, "odd"),
    ],
)
def test_invalid_norms_name_the_cause(run, type_, weights, attrs, message):
    with pytest.raises(TrtxError, match=message):
        run(graph_of(type_, weights, attrs))
