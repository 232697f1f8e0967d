from dataclasses import replace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType


@pytest.mark.parametrize(("hidden", "directions", "dtype"), [(48, 2, "float16"), (5, 2, "float32"), (1, 1, "float32")])
def test_the_kernel_follows_the_reference(problem, emulate, hidden, directions, dtype):
    rng = np.random.default_rng(0)
    inputs = {
        "Gates": rng.normal(0, 2, (6, 3, directions * 4 * hidden)).astype(dtype),
        "Weight": rng.normal(0, 0.3, (directions, hidden, 4 * hidden)).astype("float32"),
        "Bias": rng.normal(0, 1, (directions, 4 * hidden)).astype("float32"),
        "FirstH": rng.normal(0, 1, (directions + 1, 3, hidden)).astype("float32"),
        "FirstC": rng.normal(0, 1, (directions + 1, 3, hidden)).astype(dtype),
        "SequenceLength": np.array([6, 2 - 2**32, 4], "int64"),
    }
    one = problem("trtx_lstm", inputs, dict.fromkeys(["Out", "LastH", "LastC"], "float32"), first_state=1)
    results = emulate(one)
    for name, expected in one.expected().items():
        np.testing.assert_allclose(results[name], expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("length", [7, 2**32 + 1])
def test_a_length_past_the_last_step_is_reported(problem, emulate, length):
    shapes = {"Gates": (6, 2, 4), "Weight": (1, 1, 4), "Bias": (1, 4)}
    inputs = {slot: np.ones(shape, "float32") for slot, shape in shapes.items()}
    one = problem("trtx_lstm", {**inputs, "SequenceLength": np.int64([6, length])}, {"Out": "float32"})
    for run in (one.expected, lambda: emulate(one)):
        with pytest.raises(trtx.TrtxError, match="SequenceLength is more than"):
            run()


@pytest.mark.parametrize("outputs", [["y"], ["y", "h", "c"], ["c"]])
def test_an_lstm_becomes_one_kernel_a_layer(outputs):
    rng = np.random.default_rng(0)
    shapes = [shape for width in (4, 4, 6, 6) for shape in ((12, width), (12, 3))] + [(12,)] * 8
    weights = {f"w{index}": rng.normal(0, 0.5, shape).astype("float32") for index, shape in enumerate(shapes)}
    data = {name: rng.normal(size=shape).astype("float32") for name, shape in [("x", (5, 2, 4)), ("c0", (4, 2, 3))]}
    attrs = {"mode": "LSTM", "num_layers": 2, "is_bidirec": True, "hidden_size": 3, "input_size": 4}
    slots = {"Input": "x", "PreState": ["h0", "c0"], "WeightList": list(weights)}
    op = Op("rnn", slots, {"Out": "y", "State": ["h", "c"]}, attrs)
    graph = Graph({name: TensorType(x.dtype, x.shape) for name, x in data.items()}, [], [], weights)
    graph = replace(graph, ops=[op], outputs=outputs, weights={**weights, "h0": np.zeros((4, 2, 3), "float32")})
    model = trtx.compile(graph, device="simulator", kernels="always")
    assert [step.op.type for step in model.program.kernels] == ["trtx_lstm"] * 2
    assert not any(step.status for step in model.program.kernels), "with no lengths there is nothing to check"
    for name, expected in trtx.reference(graph, data).items():
        np.testing.assert_allclose(model.run(data)[name], expected, atol=1e-5)
