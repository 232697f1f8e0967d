"""The fused ops of optimised files, as far as Paddle can write or run them without a GPU."""

import numpy as np
import pytest

import trtx

paddle = pytest.importorskip("paddle", reason="needs Paddle: use the tox environments that have it")
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def check(graph_file, feed, right, device):
    with trtx.compile(trtx.load(graph_file), device=device, fallback="error", cache=False) as model:
        (got,) = model.run(feed).values()
    np.testing.assert_allclose(got, right, rtol=1e-4, atol=1e-4)


def predictor_of(prefix, *, saves_optimised=False):
    config = paddle.inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams")
    config.disable_glog_info()
    config.enable_mkldnn()
    config.enable_save_optim_model(saves_optimised)
    return paddle.inference.create_predictor(config)


def run(predictor, feed):
    """By handles, since Paddle 2.6 can crash as it returns a list of tensors."""
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feed[name])
    predictor.run()
    (name,) = predictor.get_output_names()
    return predictor.get_output_handle(name).copy_to_cpu()


class Head(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix, self.wide, self.out = paddle.nn.Conv2D(4, 4, 1), paddle.nn.Linear(4, 128), paddle.nn.Linear(128, 128)

    def forward(self, x):
        tokens = paddle.nn.functional.relu(self.mix(x) + x).flatten(2).transpose([0, 2, 1])
        return self.out(paddle.nn.functional.relu(self.wide(tokens)))


def test_a_file_that_the_predictor_has_optimised(paddle2, device, tmp_path):
    paddle.disable_static()
    feed, spec = {"x": normal(2, 4, 3, 3)}, paddle.static.InputSpec([2, 4, 3, 3], name="x")
    paddle.jit.save(Head(), str(tmp_path / "model"), [spec])
    right = run(predictor_of(tmp_path / "model", saves_optimised=True), feed)
    assert b"\x02fc" in (tmp_path / "_optimized.pdmodel").read_bytes()
    check(tmp_path / "_optimized.pdmodel", feed, right, device)


@pytest.mark.parametrize(
    ("activation", "alpha", "beta"),
    [
        *((name, 0.0, 0.0) for name in ("", "relu", "abs", "gelu", "gelu_erf", "gelu_tanh", "mish", "sigmoid", "tanh")),
        ("clip", -1.0, 2.0),
        ("hard_sigmoid", 0.3, 0.4),
        ("hard_swish", 1 / 6, 0.5),
        ("leaky_relu", 0.1, 0.0),
        ("relu6", 0.0, 6.0),
        ("swish", 1.0, 0.0),
        ("swish", 1.7, 0.0),
    ],
)
def test_a_convolution_with_a_residual_and_an_activation(paddle2, device, tmp_path, activation, alpha, beta):
    feed = {
        "Input": normal(2, 4, 5, 5),
        "Filter": normal(6, 2, 3, 3),
        "Bias": normal(6),
        "ResidualData": normal(2, 6, 5, 5),
    }
    attrs = {"fuse_activation": activation, "fuse_alpha": alpha, "fuse_beta": beta, "fuse_residual_connection": True}
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            inputs = {slot: paddle.static.data(slot, array.shape) for slot, array in feed.items()}
            out = program.global_block().create_var(name="out", dtype="float32")
            window = {"paddings": [1, 1], "groups": 2, "use_mkldnn": True}
            program.global_block().append_op(
                type="fused_conv2d", inputs=inputs, outputs={"Output": out}, attrs=attrs | window
            )
        executor = paddle.static.Executor(paddle.CPUPlace())
        (right,) = executor.run(program, {slot: array.copy() for slot, array in feed.items()}, [out])
        paddle.static.save_inference_model(
            str(tmp_path / "model"), [*inputs.values()], [out], executor, program=program, clip_extra=False
        )
    finally:
        paddle.disable_static()
    check(tmp_path / "model.pdmodel", feed, right, device)


def test_a_fused_linear_layer(device, tmp_path):
    """Paddle 3 exports it anywhere, but runs it only on a GPU."""
    if paddle.__version__.startswith("2."):
        pytest.skip("Paddle 2 has the op only with CUDA")
    paddle.disable_static()
    feed = {"x": normal(2, 3, 4), "y": normal(128, 4), "bias": normal(128)}

    def layer(x, y, bias):
        return paddle.incubate.nn.functional.fused_linear_activation(x, y, bias, trans_y=True, activation="relu")

    specs = [paddle.static.InputSpec(array.shape, name=name) for name, array in feed.items()]
    paddle.jit.save(paddle.jit.to_static(layer, input_spec=specs, full_graph=True), str(tmp_path / "model"))
    check(tmp_path, feed, np.maximum(feed["x"] @ feed["y"].T + feed["bias"], 0), device)
