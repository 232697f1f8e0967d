"""The fused ops of optimised files, each held to the plain formula that it stands for."""

import numpy as np
import pytest

import trtx
import trtx_paddle

RANDOM = np.random.default_rng(0)
X, RESIDUAL, FILTER, BIAS = (
    RANDOM.normal(0, 2, shape).astype("float32") for shape in [(2, 3, 4, 5), (2, 6, 4, 3), (6, 3, 1, 3), 6]
)
CONVOLVED = np.einsum("nchwk,ock->nohw", np.lib.stride_tricks.sliding_window_view(X, 3, 3), FILTER[:, :, 0])
SUMMED = CONVOLVED + BIAS[:, None, None] + RESIDUAL
ROWS, MATRIX = X[0], RANDOM.normal(size=(5, 6)).astype("float32")


def normalised(x, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


@pytest.fixture(params=["protobuf", "json"])
def run(request, classic, json_model):
    """One op on arrays, given by slot in the order of JSON's operands. Gives its first result."""

    def run(type_, arrays, results, **attrs):
        given = {slot: array for slot, array in arrays.items() if array is not None}
        if request.param == "protobuf":
            model = classic({slot: array.shape for slot, array in given.items()})
            model.op(type_, {slot: slot for slot in given}, {slot: f"{slot}_" for slot in results}, **attrs)
            model.fetch(f"{results[0]}_")
        else:
            model = json_model()
            operands = [model.op("data", name=slot, shape=given[slot].shape) if slot in given else 0 for slot in arrays]
            model.fetch(np.ravel(model.op(type_, *operands, results=len(results), **attrs)).tolist()[0])
        (result,) = trtx.reference(trtx_paddle.load(model.graph), given).values()
        return result

    return run


def assert_close(got, right):
    np.testing.assert_allclose(got, right, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("attrs", "right"),
    [
        ({}, np.maximum(SUMMED, 0)),
        ({"activation": "identity"}, SUMMED),
        ({"activation": "relu6"}, SUMMED.clip(0, 6)),
        ({"activation": "swish"}, SUMMED / (1 + np.exp(-SUMMED))),
        ({"activation": "leaky_relu", "fuse_alpha": 0.25}, np.maximum(SUMMED, SUMMED / 4)),
    ],
)
def test_a_convolution_for_cudnn(run, attrs, right):
    arrays = {"Input": X, "Filter": FILTER, "Bias": BIAS.reshape(1, 6, 1, 1), "ResidualData": RESIDUAL}
    assert_close(run("fused_conv2d_add_act", arrays, ["Output"], workspace_size_MB=32, **attrs), right)
    last = {slot: array.transpose(0, 2, 3, 1) for slot, array in arrays.items()}
    assert_close(
        run("fused_conv2d_add_act", last, ["Output"], data_format="NHWC", **attrs), right.transpose(0, 2, 3, 1)
    )


def test_a_convolution_that_splits_its_channels(classic):
    model = classic({"x": X.shape}, {"w": FILTER})
    model.op("conv2d_fusion", {"Input": "x", "Filter": "w"}, {"Output": "all", "Outputs": "a b"}, split_channels=[2, 4])
    a, b = trtx.reference(trtx_paddle.load(model.fetch("a", "b").graph, model.params), {"x": X}).values()
    assert_close(a, np.maximum(CONVOLVED[:, :2], 0))
    assert_close(b, np.maximum(CONVOLVED[:, 2:], 0))


@pytest.mark.parametrize(
    ("attrs", "right"),
    [
        ({"fuse_activation": "relu"}, np.maximum(CONVOLVED, 0)),
        ({"fuse_relu": True}, np.maximum(CONVOLVED, 0)),
        ({"fuse_brelu": True, "fuse_brelu_threshold": 2.0}, CONVOLVED.clip(0, 2)),
        ({"fuse_activation": "relu6", "fuse_alpha": 6.0}, CONVOLVED.clip(0, 6)),
    ],
)
def test_a_plain_convolution_with_an_activation(run, attrs, right):
    assert_close(run("conv2d", {"Input": X, "Filter": FILTER}, ["Output"], **attrs), right)


def test_an_unknown_activation_is_not_dropped(run):
    with pytest.raises(trtx.TrtxError, match="fused_conv2d"):
        run("conv2d", {"Input": X, "Filter": FILTER}, ["Output"], fuse_activation="unheard_of")


def test_products(run):
    product, arrays = ROWS @ MATRIX + BIAS, {"X": ROWS, "Y": MATRIX.T, "Bias": BIAS}
    gelu = product * (1 + np.tanh(np.sqrt(2 / np.pi) * (product + 0.044715 * product**3))) / 2
    assert_close(run("fused_gemm_epilogue", arrays, ["Out", "ReserveSpace"], trans_y=True, activation="gelu"), gelu)
    arrays = {"Input": ROWS, "W": MATRIX, "Bias": BIAS}
    assert_close(run("fc", arrays, ["Out"], in_num_col_dims=2, activation_type="relu"), np.maximum(product, 0))
    arrays = {"X": ROWS, "W": MATRIX, "Y": np.float32(gelu), "Bias0": BIAS, "Scale": None, "Bias1": BIAS}
    got = run("fused_fc_elementwise_layernorm", arrays, ["Out"], x_num_col_dims=2, begin_norm_axis=2)
    assert_close(got, normalised(product + gelu, 1e-5) + BIAS)


@pytest.mark.parametrize(("mode", "kept"), [("upscale_in_train", 1), ("downgrade_in_infer", 0.75)])
def test_a_residual_layer_norm(run, mode, kept):
    arrays = {"X": ROWS, "Residual": X[1], "Bias": BIAS[:5], "LnScale": BIAS[1:], "LnBias": None}
    attrs = {"dropout_rate": 0.25, "dropout_implementation": mode, "dropout_seed": 1, "dropout_fix_seed": True}
    got = run("fused_bias_dropout_residual_layer_norm", arrays, ["Y", "LnMean"], is_test=True, ln_epsilon=0.5, **attrs)
    assert_close(got, normalised((ROWS + BIAS[:5]) * kept + X[1], 0.5) * BIAS[1:])


def test_a_residual_layer_norm_in_training_is_refused(json_model):
    model = json_model()
    x = model.op("data", name="x")
    model.fetch(model.op("fused_bias_dropout_residual_layer_norm", x, x, dropout_rate=0.1, is_test=False))
    with pytest.raises(trtx.TrtxError, match="as in training"):
        trtx_paddle.load(model.graph)
