"""What cases cannot say: which layers an op becomes, and what it refuses."""

import numpy as np
import pytest

import trtx
from trtx.ext import Settings, plan

NEAREST = {"interp_method": "nearest", "align_corners": False}


def one_op(op, attrs, shape=(1, 3, 12, 12), dtype="float32"):
    return trtx.Graph({"x": trtx.TensorType(dtype, shape)}, [trtx.Op(op, {"X": "x"}, {"Out": "y"}, attrs)], ["y"])


def layers_on_data(op, attrs, *, dynamic):
    """The types of the layers that give images."""
    graph = one_op(op, attrs, (-1, 3, -1, -1)) if dynamic else one_op(op, attrs)
    shapes = {"x": ((1, 3, 4, 4), (1, 3, 12, 12), (2, 3, 20, 20))} if dynamic else None
    (engine,) = plan(graph, Settings.of(graph, shapes=shapes)).engines
    raw = engine.network.raw
    layers = [raw.get_layer(index) for index in range(raw.num_layers)]
    types = [layer.type.name for layer in layers if layer.num_outputs and len(layer.get_output(0).shape) >= 4]
    return [name for name in types if name != "IDENTITY"]


@pytest.mark.parametrize("rtx", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("op", "attrs", "layer"),
    [
        ("pool2d", {"pooling_type": "avg", "ksize": [1, 1], "adaptive": True}, "REDUCE"),
        ("pool2d", {"pooling_type": "max", "ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1]}, "POOLING"),
        ("pool2d", {"pooling_type": "avg", "ksize": [2, 2], "strides": [2, 2], "ceil_mode": True}, "POOLING"),
        ("pool2d", {"pooling_type": "max", "ksize": [3, 3], "strides": [2, 2], "padding_algorithm": "SAME"}, "POOLING"),
        ("nearest_interp_v2", {"scale": [2.0, 8.0], **NEAREST}, "RESIZE"),
        ("nearest_interp", {"scale": 3.0, **NEAREST}, "RESIZE"),
        ("bilinear_interp_v2", {"scale": [2.0, 2.0], "align_corners": False, "align_mode": 0}, "RESIZE"),
        ("bilinear_interp_v2", {"out_h": 7, "out_w": 30}, "RESIZE"),
    ],
)
def test_common_forms_are_one_layer_unless_it_is_compiled_for_each_shape(monkeypatch, op, attrs, layer, dynamic, rtx):
    monkeypatch.setattr("trtx_image._pool_layers.is_rtx", lambda: rtx)
    types = layers_on_data(op, attrs, dynamic=dynamic)
    if rtx and dynamic and layer == "POOLING":
        assert (types.count("GATHER"), types.count("POOLING")) == (2, 0)
    elif attrs.get("pooling_type") == "max":  # a window with no number gives the lowest float
        assert [name for name in types if name != "CONSTANT"] == [layer, "ELEMENTWISE", "SELECT"]
    else:
        assert types == [layer]


def test_evenly_spaced_adaptive_bins_are_one_layer():
    attrs = {"pooling_type": "avg", "ksize": [2, 3], "adaptive": True}
    assert layers_on_data("pool2d", attrs, dynamic=False) == ["POOLING"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_whole_scale_that_paddle_misrounds_is_no_plain_repeat(dynamic):
    assert "RESIZE" not in layers_on_data("nearest_interp_v2", {"scale": [41.0, 1.0], **NEAREST}, dynamic=dynamic)


@pytest.mark.parametrize(("method", "dtype"), [("bilinear", "int32"), ("nearest", "uint8")])
def test_types_that_layers_cannot_resize_are_declined(method, dtype):
    graph = one_op(f"{method}_interp_v2", {"out_h": 3, "out_w": 3, "interp_method": method}, dtype=dtype)
    with pytest.raises(trtx.TrtxError, match=f"{method} interpolation of {dtype}"):
        trtx.compile(graph, device="simulator", fallback="error")


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("pool2d", {"pooling_type": "sum", "ksize": [2, 2]}, "pooling_type"),
        ("pool2d", {"pooling_type": "max", "ksize": [2, 2], "strides": [0, 1]}, "strides"),
        ("pool2d", {"pooling_type": "max", "ksize": [2, 2], "paddings": [1, 1, 1]}, "paddings"),
        ("pool2d", {"pooling_type": "max", "ksize": [2, 2], "data_format": "CHWN"}, "layout"),
        ("pool3d", {"pooling_type": "max", "ksize": [2, 2, 2]}, "rank 5"),
        ("bilinear_interp_v2", {}, "sizes must be positive"),
        ("bilinear_interp_v2", {"scale": [0.01, 1.0]}, "at least one pixel"),
        ("trilinear_interp_v2", {"interp_method": "trilinear", "scale": [2.0] * 3}, "interp_method"),
        ("pixel_shuffle", {"upscale_factor": 2}, "multiple of 4"),
        ("temporal_shift", {"seg_num": 2}, "number of frames"),
    ],
)
def test_invalid_ops_name_the_cause(op, attrs, message):
    graph = one_op(op, attrs)
    with pytest.raises(trtx.TrtxError, match=message):
        trtx.reference(graph, {"x": np.zeros((1, 3, 12, 12), np.float32)})
    with pytest.raises(trtx.TrtxError, match=message):
        plan(graph, Settings.of(graph))
