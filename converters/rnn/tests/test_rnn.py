import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx.ext import Settings, graph_after
from trtx_rnn.structure import GATES

DATA = {"x": np.float32([[1, 10], [2, 20], [3, 30]])[..., None], "lengths": np.int32([3, 2])}


def running_sum(recurrent=1.0, **attrs):
    """With weights of 1 and positive inputs, each direction adds up what it has met."""
    weights = {"one": np.float32([[1]]), "r": np.float32([[recurrent]]), "zero": np.float32([0])}
    inputs = {"Input": "x", "PreState": "h", "WeightList": ["one", "r"] * 2 + ["zero"] * 4, "SequenceLength": "lengths"}
    attrs = {"mode": "RNN_RELU", "is_bidirec": True, "hidden_size": 1, **attrs}
    op = Op("rnn", inputs, {"Out": "y", "State": "last"}, attrs)
    types = {name: TensorType(x.dtype, x.shape) for name, x in DATA.items()}
    return Graph(types, [op], ["y", "last"], {**weights, "h": np.zeros((2, 2, 1), np.float32)})


def by_reference(graph):
    return trtx.reference(graph, DATA)


def on_simulator(graph):
    return trtx.compile(graph, precision="fp16", device="simulator", fallback="error").run(DATA)


@pytest.mark.parametrize("run", [by_reference, on_simulator])
def test_a_short_sequence_keeps_its_state_and_starts_backwards_at_its_own_end(run):
    outputs = run(running_sum())
    assert outputs["y"].tolist() == [[[1, 6], [10, 30]], [[3, 5], [30, 20]], [[6, 3], [0, 0]]]
    assert outputs["last"].ravel().tolist() == [6, 30, 6, 30]


def test_hidden_weights_beyond_fp16_widen_the_loop():
    graph = running_sum(recurrent=1e5)
    np.testing.assert_allclose(on_simulator(graph)["y"], by_reference(graph)["y"], rtol=1e-6)


@pytest.mark.parametrize("run", [by_reference, on_simulator])
@pytest.mark.parametrize(
    ("attrs", "message"),
    [({"mode": "lstm"}, "not one of LSTM"), ({"num_layers": 2}, "16 tensors"), ({"mode": "GRU"}, r"have \[3, 1\]")],
)
def test_invalid_ops_name_the_cause(run, attrs, message):
    with pytest.raises(TrtxError, match=message):
        run(running_sum(**attrs))


def one_step(mode, wx, wh, bias=0.0, outputs=("y",)):
    """Two units that start at 1. All entries of a matrix are alike, and each of the two biases is `bias`."""
    rows, states = 2 * GATES[mode], ["last", "memory"][: 1 + (mode == "LSTM")]
    filled = {"wx": ([rows, 1], wx), "wh": ([rows, 2], wh), "b": ([rows], bias), "h": ([1, 1, 2], 1)}
    weights = {name: np.full(shape, value, np.float32) for name, (shape, value) in filled.items()}
    inputs = {"Input": "x", "PreState": ["h"] * len(states), "WeightList": ["wx", "wh", "b", "b"]}
    op = Op("rnn", inputs, {"Out": "y", "State": states}, {"mode": mode, "hidden_size": 2})
    return Graph({"x": TensorType(np.dtype("float32"), [1, 1, 1])}, [op], list(outputs), weights)


def assert_answered_in_fp32(graph, x, kernels="never"):
    data = {"x": np.full([1, 1, 1], x, np.float32)}
    model = trtx.compile(graph, precision="fp16", device="simulator", kernels=kernels)
    with pytest.warns(trtx.OverflowWarning):
        outputs = model.run(data)
    for name, right in trtx.reference(graph, data).items():
        np.testing.assert_allclose(outputs[name], right, rtol=1e-5)


@pytest.mark.parametrize("output", ["y", "last"])
@pytest.mark.parametrize(("mode", "kernels"), [*((mode, "never") for mode in GATES), ("LSTM", "auto")])
def test_the_gates_do_not_hide_an_overflow_of_the_projection(mode, kernels, output):
    # -70000 + 60000 + 20000 is positive, but negative infinity in fp16.
    assert_answered_in_fp32(one_step(mode, 100, 10000, 30000, [output]), -700, kernels)


@pytest.mark.parametrize("mode", GATES)
def test_the_gates_do_not_hide_an_overflow_of_the_recurrent_product(mode):
    assert_answered_in_fp32(one_step(mode, 0.01, -40000), 1)


@pytest.mark.parametrize("mode", ["LSTM", "GRU", "RNN_TANH"])
@pytest.mark.parametrize(("wx", "checked"), [(0.5, ()), (2, ("y",))])
def test_the_loop_is_checked_only_if_its_sums_can_overflow(mode, wx, checked):
    graph = one_step(mode, wx, 10)
    ops = graph_after("overflow", graph, Settings.of(graph, precision="fp16", kernels="never")).ops
    assert [op.notes.watches for op in ops if op.type == "rnn"] == [checked]
