"""The kernels on values at the ends of fp16's range, and beyond."""

import shutil

import numpy as np
import pytest
from generated import ACTIVATIONS, Network, network
from on_cpu import Machine
from proving import Proof

import trtx

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def started(shape, dtype="float32"):
    net = Network(0)
    return net, net.input([shape], dtype)


def mixed(net, x, factor=1.0):
    """A convolution that only multiplies."""
    matrix = factor * np.eye(net.channels(x))[..., None, None]
    return net.op("conv2d", {"Input": x, "Filter": net.constant(matrix)}, "Output")


def runner(net, *outputs, seed=0):
    """For a network that is one region, a function from its input to its outputs and its status word."""
    net.outputs += outputs
    proof = Proof(net, seed)
    assert proof.fused_share == len(proof.fusions) == 1
    machine = Machine(proof.fusions)

    def run(x):
        found, status = machine.run(proof.fusions[0], {"x0": x}, proof.dtypes)
        return *(found[name] for name in outputs), proof.fusions[0].watched[status - 1] if status else None

    return run


def reference(net, x):
    return trtx.reference(net.graph(), {"x0": x}).values()


@pytest.mark.parametrize("seed", range(100, 104))
def test_an_input_that_is_not_finite_sets_the_status_word_or_changes_nothing(seed):
    proof = Proof(network(seed), seed)
    machine, feed = Machine(proof.fusions), proof.draft.feeds()[-1]
    given, pick = proof.region_inputs(feed), np.random.default_rng(seed)
    for fusion in proof.fusions:
        clean, _ = machine.run(fusion, given, proof.dtypes)
        for name in (name for name in fusion.inputs if proof.dtypes[name].kind == "f"):
            for bad in (np.nan, np.inf, -np.inf):
                spoiled = given[name].copy()
                spoiled.flat[pick.integers(spoiled.size)] = bad
                outputs, status = machine.run(fusion, {**given, name: spoiled}, proof.dtypes)
                assert 0 <= status <= len(fusion.watched)
                assert status or all(np.array_equal(outputs[one], clean[one]) for one in clean)


def _max_pool(net, x):
    return net.op("pool2d", x, pooling_type="max", ksize=[2, 2], strides=[1, 1])


def _box_filter(net, x, size=(3, 3), weight=1.0):
    taps = net.constant(np.full((net.channels(x), 1, *size), weight))
    return net.op("conv2d", {"Input": x, "Filter": taps}, "Output", groups=net.channels(x))


def _mean(net, x):
    return net.op("reduce_mean", x, dim=[2, 3], keep_dim=True)


HIDING = {
    "a maximum": (lambda net, x: _max_pool(net, mixed(net, x, -4)), 3e4),
    "relu6 after a depthwise sum": (lambda net, x: net.op("relu6", _box_filter(net, mixed(net, x), (5, 5))), 1e4),
    "a softmax": (lambda net, x: net.op("softmax", mixed(net, x, -4), axis=1), 3e4),
    "a mean": (lambda net, x: net.op("tanh", _mean(net, mixed(net, x, 4))), 3e4),
    "relu6 after a root": (
        lambda net, x: net.op("relu6", net.op("sqrt", net.op("scale", mixed(net, x), bias=9.0))),
        -99,
    ),
    "relu after an input": (lambda net, x: mixed(net, net.op("relu", mixed(net, x))), -1e5),
}


@pytest.mark.parametrize("case", HIDING)
@pytest.mark.parametrize("seed", range(2))
def test_an_overflow_is_told_though_a_later_op_would_hide_it(case, seed):
    (make, large), (net, x) = HIDING[case], started((2, 5, 6, 7))
    run = runner(net, make(net, x), seed=seed)
    data = net.samples[0][x].copy()
    assert not run(data)[-1]
    data[1, 4, 3:, 4:] = large
    assert run(data)[-1]


def test_the_status_word_names_the_kernel_that_overflowed_first():
    net, x = started((1, 8, 6, 6))
    grown = net.op("relu", mixed(net, x, 100))
    run = runner(net, net.binary("mul", grown, net.op("tanh", _mean(net, grown))))
    assert "elementwise_mul" not in run(np.full((1, 8, 6, 6), 1000, np.float32))[-1].type


def test_each_activation_is_right_over_all_of_fp16():
    net, x = started((1, 8, 1, 64))
    y = mixed(net, x)
    run = runner(net, *(net.op(kind, y, **attrs) for kind, attrs in [*ACTIVATIONS.items(), ("gelu", {})]))
    sizes = np.array([0, *np.geomspace(6e-8, 65504, 255)], np.float16)
    data = np.float32([sizes, -sizes]).reshape(1, 8, 1, 64)
    *outputs, blamed = run(data)
    assert not blamed
    for op, found, right in zip(net.ops[1:], outputs, reference(net, data), strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-3, atol=2e-6, err_msg=op.type)


@pytest.mark.parametrize("seed", range(2))
def test_a_mean_is_right_for_tiny_and_for_huge_values(seed):
    net, x = started((1, 8, 60, 70))
    run = runner(net, _mean(net, mixed(net, x)), seed=seed)
    levels = np.array([2e-7, -3e-6, 1e-5, -1e-4, 1, -1e3, 65504, -65504]).reshape(1, 8, 1, 1)
    data = np.float32(np.float16(levels * net.numbers.uniform(0.9, 1, (1, 8, 60, 70))))
    found, blamed = run(data)
    assert not blamed
    np.testing.assert_allclose(found, *reference(net, data), rtol=1e-3, atol=6e-8)


@pytest.mark.parametrize("size", [(7, 7), (13, 13), (31, 31), (1, 101), (101, 1)], ids=str)
def test_a_large_depthwise_filter_is_right_on_a_flat_image(size):
    """Equal terms all round the same way, which random ones do not."""
    net, x = started((1, 16, size[0] + 1, size[1] + 2))
    run = runner(net, _box_filter(net, mixed(net, x), size, 1 / np.prod(size)))
    data = np.float32(np.broadcast_to(np.linspace(1, 2, 16)[:, None, None], net.shape(x)))
    np.testing.assert_allclose(run(data)[0], *reference(net, data), rtol=0.008)


def test_an_argmax_beyond_the_integers_of_fp16_is_exact():
    net, x = started((3, 8))
    matrix = np.zeros((8, 6625))
    matrix[range(3), (2049, 4099, 6624)] = 1
    scores = net.op("matmul_v2", {"X": x, "Y": net.constant(matrix)})
    assert runner(net, net.op("arg_max", scores, axis=1))(np.eye(3, 8))[0].tolist() == [2049, 4099, 6624]


@pytest.mark.parametrize("last", [False, True], ids=["NCHW", "NHWC"])
def test_a_uint8_image_is_normalised_in_fp32_as_it_is_loaded(last):
    net, x = started((2, 5, 7, 3) if last else (2, 3, 5, 7), "uint8")
    y = net.op("scale", net.op("cast", x, in_dtype=20, out_dtype=5), scale=1 / 255, bias=100.0)
    y = net.op("relu", net.transpose(y, 0, 3, 1, 2) if last else y)
    y = net.binary("sub", y, net.constant(np.reshape([100.4, 100.5, 100.6], (3, 1, 1))))
    run = runner(net, mixed(net, net.op("abs", y)))
    np.testing.assert_allclose(run(net.samples[0][x])[0], *reference(net, net.samples[0][x]), atol=5e-4)
