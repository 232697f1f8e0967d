"""Programs written as a user would, exported by Paddle with dynamic sizes, and held to Paddle's outputs.

Each file in export_programs/ has `PROGRAMS`, from a name to a function (or a layer's class) and its inputs. A function
with no parameters makes layers, each of which gets the inputs. An input is "SIZES [DTYPE] [LOW:HIGH]", where a
letter is a dynamic size and "-" has no axes.
"""

import functools
import importlib.util
import inspect
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import trtx

paddle = pytest.importorskip("paddle", reason="needs Paddle: use the tox environments that have it")

DEVICE = os.environ.get("TRTX_TEST_DEVICE", "simulator")
PADDLE_3 = int(paddle.__version__.split(".")[0]) >= 3
SIZES = ({"n": 1, "h": 8, "w": 12, "t": 5}, {"n": 3, "h": 14, "w": 18, "t": 9})

# Ops of old files or of tools, which no call of this Paddle's API exports.
NOT_EXPORTED = set(
    """
    affine_channel anchor_generator bilinear_interp flatten lookup_table matmul mul multiclass_nms nearest_interp
    one_hot reshape shuffle_channel top_k transpose
    """.split()  # noqa: SIM905
)


def read_programs(path):
    spec = importlib.util.spec_from_file_location(f"export_programs_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {f"{path.stem}-{name}": program for name, program in module.PROGRAMS.items()}


PROGRAMS = {
    name: program
    for path in sorted(Path(__file__).with_name("export_programs").glob("*.py"))
    for name, program in read_programs(path).items()
}


class Input:
    def __init__(self, text):
        sizes, *rest = text.split()
        self.sizes = [] if sizes == "-" else sizes.split(",")
        self.dtype = next((word for word in rest if ":" not in word), "float32")
        self.low, self.high = map(float, next((word for word in rest if ":" in word), "-3:3").split(":"))

    def spec(self, name):
        shape = [int(size) if size.isdecimal() else None for size in self.sizes]
        return paddle.static.InputSpec(shape, self.dtype, name)

    def draw(self, sizes, rng):
        values = rng.uniform(self.low, self.high, [int(sizes.get(size, size)) for size in self.sizes])
        if self.dtype == "bool":
            return np.asarray(values > 0)
        if "complex" in self.dtype:
            return (values + 1j * rng.uniform(self.low, self.high, values.shape)).astype(self.dtype)
        return np.asarray(np.floor(values) if "int" in self.dtype else values, self.dtype)


class Net(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        if inspect.isclass(function) or not inspect.signature(function).parameters:
            self.calls = paddle.nn.LayerList(paddle.utils.flatten(function()))
        else:
            self.calls = [function]

    def forward(self, x0, x1=None, x2=None):
        inputs = [x for x in (x0, x1, x2) if x is not None]
        return paddle.utils.flatten([call(*inputs) for call in self.calls])


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @functools.cache
    def export(name):
        function, *inputs = PROGRAMS[name]
        paddle.disable_static()
        paddle.seed(0)
        net, rng = Net(function), np.random.default_rng(0)
        for parameter in net.parameters():  # so that no scale is 1, and no bias or mean is 0
            if len(parameter.shape) == 1:
                parameter.set_value(parameter.numpy() + rng.uniform(0.1, 0.5, parameter.shape).astype("float32"))
        net.eval()
        specs = [Input(text).spec(f"x{index}") for index, text in enumerate(inputs)]
        prefix = tmp_path_factory.mktemp("export") / "model"
        paddle.jit.save(paddle.jit.to_static(net, input_spec=specs, full_graph=True), str(prefix))
        return prefix, net

    return export


def run_in_paddle(prefix, feeds):
    """By the executor, which runs the ops as they are saved. The predictor would drop the quantising ones."""
    with paddle.static.scope_guard(paddle.static.Scope()):
        paddle.enable_static()
        try:
            executor = paddle.static.Executor(paddle.CPUPlace())
            program, names, fetches = paddle.static.load_inference_model(str(prefix), executor)
            assert list(feeds) == names
            outputs = list(map(np.array, executor.run(program, feeds, fetches, return_numpy=False)))  # some have a LoD
        finally:
            paddle.disable_static()
    return dict(zip(output_names(prefix, fetches), outputs, strict=True))


def output_names(prefix, fetches):
    if not PADDLE_3:
        return [fetch.name for fetch in fetches]
    config = paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_glog_info()
    config.switch_ir_optim(False)
    return paddle.inference.create_predictor(config).get_output_names()


def differences(side, outputs, expected):
    for index, (name, right) in enumerate(expected.items()):
        got, where = outputs[name], f"{side}, output {index} ({name})"
        if (got.dtype, got.shape) != (right.dtype, right.shape):
            yield f"{where}: {got.dtype}{got.shape}, but Paddle gives {right.dtype}{right.shape}"
        elif right.dtype.kind in "fc":
            wrong = ~np.isclose(got, right, rtol=1e-4, atol=2e-5, equal_nan=True)
            if wrong.any():
                yield f"{where}: {got[wrong][:3]}, but Paddle gives {right[wrong][:3]}"
        elif not np.array_equal(got, right):
            yield f"{where}: {got[got != right][:3]}, but Paddle gives {right[got != right][:3]}"


@pytest.mark.parametrize("name", PROGRAMS)
def test_trtx_gives_paddles_outputs(name, export):
    (prefix, net), rng = export(name), np.random.default_rng(1)
    graph = trtx.load(prefix.parent)
    inputs = {f"x{index}": Input(text) for index, text in enumerate(PROGRAMS[name][1:])}
    small, large = ({key: inputs[key].draw(sizes, rng) for key in graph.inputs} for sizes in SIZES)
    shapes = {key: (small[key].shape, large[key].shape, large[key].shape) for key in graph.inputs}
    model = trtx.compile(graph, shapes=shapes, device=DEVICE, fallback="error", cache=False)
    for feeds in (small, large):
        expected = run_in_paddle(prefix, feeds)
        assert list(graph.outputs) == list(expected)
        if PADDLE_3 and any(op.type == "dequantize_linear" for op in graph.ops):
            # Paddle 3.3's executor quantises where this op should dequantise. Its eager mode does not.
            eager = Net.forward(net, *map(paddle.to_tensor, feeds.values()))
            expected = {key: value.numpy() for key, value in zip(expected, eager, strict=True)}
        found = [*differences("reference", trtx.reference(graph, feeds), expected)]
        found += differences(DEVICE, model.run(feeds), expected)
        assert not found, "\n".join(found)


def test_the_programs_reach_every_op_that_can_be_exported(export, shared):
    lines = (shared / "ops.txt").read_text().splitlines()
    listed = {op for line in lines if not line.startswith("#") for op in line.split()}
    reached = {op.type for name in PROGRAMS for op in trtx.load(export(name)[0]).ops}
    assert listed - reached - NOT_EXPORTED == set()
