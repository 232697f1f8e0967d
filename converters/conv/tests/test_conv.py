import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError, trt
from trtx.ext import Settings, plan

FLOAT = np.dtype("float32")


def convolution(type_, shape, weights, **attrs):
    op = Op(type_, {"Input": "x", **{slot: slot for slot in weights}}, {"Output": "y"}, attrs)
    return Graph({"x": TensorType(FLOAT, shape)}, [op], ["y"], {k: np.array(v, FLOAT) for k, v in weights.items()})


def by_reference(graph, x):
    return trtx.reference(graph, {"x": x})["y"]


def on_simulator(graph, x, precision="fp32"):
    return trtx.compile(graph, precision=precision, device="simulator", fallback="error").run({"x": x})["y"]


@pytest.mark.parametrize("run", [by_reference, on_simulator, lambda graph, x: on_simulator(graph, x, "bf16")])
@pytest.mark.parametrize(
    ("type_", "attrs", "right"),
    [
        ("conv2d", {}, [5.5, 8.5]),
        ("conv2d", {"padding_algorithm": "SAME", "dilations": [1, 2]}, [5.5, 8.5, 3.5]),
        ("conv2d_transpose", {"strides": [1, 2], "output_padding": [0, 1]}, [1.5, 2.5, 2.5, 4.5, 3.5, 6.5, 0.5]),
        ("conv2d_transpose", {"strides": [1, 2], "dilations": [1, 2]}, [1.5, 0.5, 4.5, 0.5, 7.5, 0.5, 6.5]),
    ],
)
def test_the_bias_reaches_every_element(run, type_, attrs, right):
    graph = convolution(type_, (1, 1, 1, 3), {"Filter": [[[[1, 2]]]], "Bias": [0.5]}, **attrs)
    assert run(graph, np.array([[[[1, 2, 3]]]], FLOAT)).ravel().tolist() == right


@pytest.mark.parametrize("run", [by_reference, on_simulator])
@pytest.mark.parametrize(
    ("type_", "shape", "attrs", "message"),
    [
        ("conv2d", (1, 3, 4, 4), {}, "3 channels, but the filter takes 2"),
        ("conv2d", (1, 2, 2, 4), {}, "too small"),
        ("conv2d", (1, 2, 4, 4), {"paddings": [1, 1, 1]}, "paddings must be 2 or 4"),
        ("conv2d", (1, 2, 4, 4), {"data_format": "HWCN"}, "data_format"),
        ("conv2d", (1, 2, 4), {}, "rank"),
        ("conv2d_transpose", (1, 2, 4, 4), {"output_size": [7, 6]}, "less than one stride"),
        ("conv2d_transpose", (1, 2, 1, 4), {"paddings": [2, 0]}, "too small"),
    ],
)
def test_invalid_convolutions_name_the_cause(run, type_, shape, attrs, message):
    with pytest.raises(TrtxError, match=message):
        run(convolution(type_, shape, {"Filter": np.ones((2, 2, 3, 3))}, **attrs), np.ones(shape, FLOAT))


@pytest.mark.parametrize(("type_", "rtx"), [("conv2d", True), ("conv2d_transpose", False)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("lows", "apart"),
    [([(1, 1, 1)], True), ([(1, 2, 2), (1, 1, 1)], True), ([(2, 1, 1)], False), ([(1, 1, 2)], False)],
)
def test_the_bias_is_kept_apart_only_where_the_output_can_be_one_pixel(monkeypatch, type_, rtx, layout, lows, apart):
    monkeypatch.setattr("trtx_conv.any_shape.is_rtx", lambda: rtx)

    def shape(batch, *sizes):
        return (batch, 8, *sizes) if layout == "NCHW" else (batch, *sizes, 8)

    weights = {"Filter": np.ones((8, 8, 3, 3)), "Bias": np.ones(8)}
    graph = convolution(type_, shape(-1, -1, -1), weights, paddings=[1, 1], data_format=layout)
    shapes = [{"x": (shape(*low), shape(2, 4, 4), shape(2, 4, 4))} for low in lows]
    (engine,) = plan(graph, Settings.of(graph, shapes=shapes)).engines
    assert any(layer.type == trt.LayerType.SLICE for layer in engine.network.raw) == apart


@pytest.mark.parametrize(("size", "apart"), [(1, True), (2, False)])
def test_a_transposed_convolution_keeps_its_bias_apart_likewise(size, apart):
    weights = {"Filter": np.ones((8, 8, 3, 3)), "Bias": np.ones(8)}
    graph = convolution("conv2d_transpose", (-1, 8, size, size), weights, paddings=[1, 1])
    shapes = {"x": [(batch, 8, size, size) for batch in (1, 2, 2)]}
    (engine,) = plan(graph, Settings.of(graph, shapes=shapes)).engines
    assert any(layer.type == trt.LayerType.SLICE for layer in engine.network.raw) == apart


@pytest.mark.parametrize(
    ("type_", "kernel", "stride", "static", "dynamic"),
    [
        ("conv2d", 3, 1, "CONVOLUTION", "CONVOLUTION"),
        ("conv2d", 1, 1, "CONVOLUTION", "MATRIX_MULTIPLY"),
        ("conv2d", 1, 2, "CONVOLUTION", "MATRIX_MULTIPLY"),
        ("conv2d_transpose", 2, 2, "DECONVOLUTION", "MATRIX_MULTIPLY"),
        ("conv2d_transpose", 3, 1, "DECONVOLUTION", "CONVOLUTION"),
    ],
)
def test_varying_image_sizes_avoid_the_layers_that_are_compiled_for_each(type_, kernel, stride, static, dynamic):
    graph = convolution(type_, (-1, 8, 4, -1), {"Filter": np.ones((8, 8, kernel, kernel))}, strides=[stride] * 2)
    for largest, wanted in (((1, 8, 4, 4), static), ((2, 8, 4, 4), static), ((1, 8, 4, 5), dynamic)):
        shapes = {"x": ((1, 8, 4, 4), (1, 8, 4, 4), largest)}
        (engine,) = plan(graph, Settings.of(graph, shapes=shapes)).engines
        types = {engine.network.raw.get_layer(at).type.name for at in range(engine.network.raw.num_layers)}
        assert types & {"CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY"} == {wanted}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("kernel", "strides", "dilations", "groups"),
    [
        ((3, 3), [2, 2], [1, 1], 1),
        ((4, 1), [3, 2], [1, 1], 2),
        ((2, 3), [1, 1], [2, 2], 1),
        ((3, 2), [2, 1], [2, 3], 2),
    ],
)
def test_an_infinity_spoils_only_what_a_transposed_convolution_spreads_it_to(
    dynamic, kernel, strides, dilations, groups
):
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(0, 1, (1, 8, 6, 7)).astype(FLOAT), {"Filter": rng.uniform(0.1, 1, (8, 4, *kernel))}
    x[0, 1, 2, 3] = np.inf
    graph = convolution(
        "conv2d_transpose", (1, 8, -1, -1), weights, strides=strides, dilations=dilations, groups=groups
    )
    shapes = {"x": ((1, 8, 3, 3), x.shape, x.shape) if dynamic else x.shape}
    with trtx.compile(graph, shapes=shapes, device="auto", fallback="error") as model:
        got, right = model.run({"x": x})["y"], by_reference(graph, x)
    finite = np.isfinite(right)
    assert (~finite).sum() == 4 * np.prod(kernel)
    np.testing.assert_array_equal(np.isfinite(got), finite)
    np.testing.assert_allclose(got[finite], right[finite], rtol=1e-5)


@pytest.mark.parametrize(("precision", "longest"), [("fp32", 128), ("tf32", 1024), ("fp16", 1024)])
def test_only_fp32_pays_for_short_sums(monkeypatch, precision, longest):
    monkeypatch.setattr("trtx_conv.pieces.is_rtx", lambda: True)
    graph = convolution("conv2d", (1, 1024, 3, 3), {"Filter": np.ones((8, 1024, 1, 1))})
    model = trtx.compile(graph, precision=precision, device="simulator")
    (layer,) = [layer for layer in model.program.engines[0].network.raw if layer.type == trt.LayerType.CONVOLUTION]
    layer.__class__ = trt.IConvolutionLayer
    assert layer.get_input(0).shape[1] // layer.num_groups == longest


@pytest.mark.parametrize(("precision", "error"), [("fp16", 0.05), ("bf16", 0.4)])
@pytest.mark.parametrize(("type_", "inputs", "taps"), [("conv2d", 24, 1), ("depthwise_conv2d", 1, 5)])
def test_rounding_a_filter_adds_little_offset_on_a_bright_background(type_, inputs, taps, precision, error):
    # The weights of each output add up to zero. Rounded each by itself, they give several times this error.
    weights = np.random.default_rng(0).normal(size=(64, inputs, taps, taps))
    weights -= weights.mean((1, 2, 3), keepdims=True)
    x = np.full((1, 64 if inputs == 1 else inputs, 6, 6), 256, FLOAT)
    graph = convolution(type_, x.shape, {"Filter": weights}, groups=x.shape[1] // inputs)
    assert np.sqrt(np.square(on_simulator(graph, x, precision)).mean()) < error


@pytest.mark.parametrize("constant", [True, False], ids=["weights", "a filter as an input"])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(2, 8, 16), (3, 4, 5), (2, 16, 2), (4, 1, 3), (5, 1, 1), (1, 16, 16), (1, 24, 3)]
)
def test_no_dynamic_layer_has_narrow_groups(monkeypatch, groups, inputs, outputs, constant):
    """TensorRT-RTX 1.6 gets those wrong at some sizes. In fp32 the pieces of a plain convolution are groups too."""
    for module in ("narrow_groups", "pieces"):
        monkeypatch.setattr(f"trtx_conv.{module}.is_rtx", lambda: True)
    rng, shape = np.random.default_rng(0), (2, groups * inputs, 4, 5)
    weights = {"Filter": rng.normal(size=(groups * outputs, inputs, 3, 3)), "Bias": rng.normal(size=groups * outputs)}
    graph = convolution("conv2d", (-1, *shape[1:]), weights, groups=groups, paddings=[1, 1])
    feed, shapes = {"x": rng.standard_normal(shape, FLOAT)}, {"x": ((1, *shape[1:]), shape, shape)}
    if not constant:
        feed["Filter"] = graph.weights["Filter"]
        types = {**graph.inputs, "Filter": TensorType(FLOAT, feed["Filter"].shape)}
        graph = Graph(types, graph.ops, ["y"], {"Bias": graph.weights["Bias"]})
    with trtx.compile(graph, shapes=shapes, device="simulator", fallback="error") as model:
        np.testing.assert_allclose(model.run(feed)["y"], trtx.reference(graph, feed)["y"], atol=1e-4)
    (engine,) = plan(graph, Settings.of(graph, shapes=shapes)).engines
    layers = [layer for layer in engine.network.raw if layer.type == trt.LayerType.CONVOLUTION]
    assert layers
    for layer in layers:
        layer.__class__ = trt.IConvolutionLayer
        widths = [tensor.shape[1] // layer.num_groups for tensor in (layer.get_input(0), layer.get_output(0))]
        assert layer.num_groups == 1 or widths == [1, 1] or min(widths) >= 16
