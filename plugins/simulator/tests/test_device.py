"""The simulator through the public interface, with converters that are right and others that are wrong on purpose."""

import subprocess
import sys

import numpy as np
import pytest

import trtx
from trtx import Array, Graph, Op, TensorType, TrtxError, converter, hookimpl, trt
from trtx.ext import Registry, open_device

X = np.random.default_rng(0).uniform(-4, 4, (1, 1, 4, 4)).astype(np.float32)
ANY_LENGTH = {"x": ((2,), (4,), (8,))}


def leaky(x: Array) -> Array:
    return np.where(x > 0, x, 0.25 * x)


def row_sums(x: Array) -> Array:
    return x.sum(3)


def row_maxima(x: Array) -> Array:
    return np.maximum(x[..., ::2], x[..., 1::2])


def same(x: Array) -> Array:
    return x


def pool(net, x, **properties):
    return net.layer(net.raw.add_pooling_nd(x.raw, trt.PoolingType.MAX, (1, 2)), stride_nd=(1, 2), **properties)


def build(reference, convert, *, shape=X.shape, length=1, outputs=None, **settings):
    """A chain of one op, whose tensors are x, y1, y2 and so on."""

    class Plugin:
        @hookimpl
        def trtx_converters(self):
            return [converter("probe", reference=reference)(convert)]

    names = ["x", *(f"y{index + 1}" for index in range(length))]
    ops = [Op("probe", {"X": names[index]}, {"Out": names[index + 1]}) for index in range(length)]
    graph = Graph({"x": TensorType("float32", shape)}, ops, outputs or names[-1:], {"w": np.float32([1, 2])})
    return trtx.compile(graph, device="simulator", registry=Registry({"probe": Plugin()}), **settings)


@pytest.mark.parametrize(
    ("reference", "convert", "right", "wrong"),
    [
        (leaky, lambda net, x, alpha: net.activation(x, trt.ActivationType.LEAKY_RELU, alpha=alpha), 0.25, 0.2501),
        (row_sums, lambda net, x, axis: net.reduce(x, trt.ReduceOperation.SUM, [axis]), 3, 2),
        (row_maxima, lambda net, x, pad: pool(net, x, pre_padding=(0, pad)), 0, 1),
        (same, lambda net, x, dtype: x.to(dtype).to("float32"), "float32", "float16"),
    ],
    ids=["slope", "axis", "padding", "precision"],
)
def test_a_wrong_converter_differs_from_its_reference(reference, convert, right, wrong):
    def agrees(setting):
        model = build(reference, lambda net, x: convert(net, x, setting))
        assert not model.program.fallbacks
        return np.allclose(model.run({"x": X})["y1"], reference(X), 1e-5, 1e-5)

    assert agrees(right)
    assert not agrees(wrong)


def test_fp16_overflows_as_on_a_gpu():
    model = build(same, lambda net, x: x * 1000 / 1000, shape=(2,), precision="fp16")
    with pytest.warns(trtx.OverflowWarning):
        result = model.run({"x": np.float32([1, 100])})["y1"]
    assert (result.dtype, result.tolist()) == (np.float32, [1, 100])


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda net, x: x.reshape([2, -1]), "SHUFFLE.*reshape"),
        (lambda net, x: x + net.arange(x.sizes[0] // 2 * 2, "float32"), "ELEMENTWISE.*broadcast"),
        (lambda net, x: net.layer(net.raw.add_slice(x.raw, [0], [4], [1])), "SLICE.*from 0 to 3"),
        (lambda net, x: net.gather(x, [3], 0), "GATHER.*index 3"),
    ],
)
def test_a_fault_at_run_time_names_the_op(convert, cause):
    model = build(same, convert, shape=(-1,), shapes=ANY_LENGTH)
    with pytest.raises(TrtxError, match=rf"^probe \(y1\): .*{cause}"):
        model.run({"x": np.zeros(3, np.float32)})
    assert model.run({"x": np.zeros(4, np.float32)})["y1"].size


def test_a_requirement_wins_over_the_fault_that_it_explains():
    def halves(net, x):
        result = x.reshape([2, -1])
        net.require(result.sizes[1] > 0, "this one needs the result")
        net.require(net.equal(x.sizes[0] // 2 * 2, x.sizes[0]), "the length must be even")
        return result

    model = build(same, halves, shape=(-1,), shapes=ANY_LENGTH)
    with pytest.raises(TrtxError, match=r"^probe \(y1\): the length must be even$"):
        model.run({"x": np.zeros(3, np.float32)})


def test_a_host_op_takes_its_reference():
    with pytest.warns(trtx.FallbackWarning):
        model = build(leaky, lambda net, x: x, length=2, disable_ops=["probe"])
    np.testing.assert_array_equal(model.run({"x": X})["y2"], leaky(leaky(X)))


def test_outputs_are_fresh_copies():
    model, x = build(same, lambda net, x: x, outputs=["y1", "x", "w"]), X.copy()
    for output in model.run({"x": x}).values():
        output[...] = 0
    np.testing.assert_array_equal(x, X)
    assert model.run({"x": x})["w"].tolist() == [1, 2]


def test_out_is_filled_or_refused():
    model, target = build(same, lambda net, x: x), np.zeros_like(X)
    assert model.run({"x": X}, out={"y1": target})["y1"] is target
    np.testing.assert_array_equal(target, X)
    for unfit in (np.zeros(X.shape), np.zeros((2, 1, 4, 4), np.float32)):
        with pytest.raises(TrtxError, match="must have shape 1x1x4x4 and type float32"):
            model.run({"x": X}, out={"y1": unfit})
    with pytest.raises(TrtxError, match="must be a NumPy array"):
        model.run({"x": X}, out={"y1": X.tolist()})


def test_it_says_what_it_is():
    device = open_device("simulator")
    assert device.simulated
    assert "simulator" in device.description
    assert "no GPU" in device.description
    with pytest.raises(TrtxError, match="no simulator:1"):
        open_device("simulator:1")


def test_without_tensorrt_it_imports_and_says_what_to_install():
    script = (
        "import sys; sys.modules.update(tensorrt=None, tensorrt_rtx=None)\n"
        "import trtx_simulator; print('imported'); trtx_simulator.trtx_devices()[0].open(0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "imported\n"
    assert "pip install tensorrt-rtx" in done.stderr
