import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, trt
from trtx.ext import Settings, plan, tensorrt_version

X = np.array([[-200, -127.5, -2.5, -0.5, 0.5, 1.5, 126.5, 200]], np.float32)


def pair(**attrs):
    slots, attrs = {"Scale": "scale", "ZeroPoint": "zero"}, {"quant_axis": -1, **attrs}
    ops = [
        Op("quantize_linear", {"X": "x", **slots}, {"Y": "levels"}, attrs),
        Op("dequantize_linear", {"X": "levels", **slots}, {"Y": "y"}, attrs),
    ]
    weights = {"scale": np.array([127], np.float32), "zero": np.zeros(1, np.int32)}
    return Graph({"x": TensorType(X.dtype, X.shape)}, ops, ["y"], weights)


@pytest.mark.parametrize(
    ("rtx", "round_type", "layers", "right"),
    [
        (True, 0, False, [-128, -128, -2, 0, 0, 2, 126, 127]),
        (False, 0, True, [-128, -128, -2, 0, 0, 2, 126, 127]),
        (False, 1, False, [-127, -127, -3, -1, 1, 2, 127, 127]),
    ],
)
def test_qdq_layers_are_used_only_where_they_round_as_paddle_does(monkeypatch, rtx, round_type, layers, right):
    monkeypatch.setattr("trtx_quant._grid.is_rtx", lambda: rtx)
    graph = pair(round_type=round_type)
    (engine,) = plan(graph, Settings.of(graph)).steps
    assert (trt.LayerType.QUANTIZE in {layer.type for layer in engine.network.raw}) == layers
    if layers and tensorrt_version().startswith("tensorrt_rtx 1.4."):
        pytest.skip("TensorRT-RTX 1.4 needs a GPU to compile quantization layers")
    assert trtx.compile(graph, device="simulator").run({"x": X})["y"].tolist() == [right]


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"is_test": False}, r"model\.eval"),
        ({"round_type": 2}, "round_type must be"),
        ({"qmax": 448}, "rounds to float8_e4m3fn"),
        ({"bit_length": 17}, "bit_length must be"),
        ({"quant_axis": 1}, "one value for each index"),
    ],
)
def test_invalid_ops_are_named(attrs, message):
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.reference(pair(**attrs), {"x": X})
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.compile(pair(**attrs), device="simulator")
