"""Where the kernels are more exact than fp16."""

import shutil

import numpy as np
import pytest
from generated import Network
from on_cpu import Machine
from proving import Proof

import trtx

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def results(net, y, feed):
    net.outputs.append(y)
    proof = Proof(net)
    ((outputs, _),) = proof.run(Machine(proof.fusions), feed)
    return outputs[y], trtx.reference(net.graph(), feed)[y]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_stem_tells_apart_colours_that_fp16_does_not(stride):
    net = Network(0)
    x, weights = net.input([(1, 3, 6, 6)]), np.zeros((8, 3, 3, 3))
    weights[:, 0], weights[:, 1] = 64, -64
    y = net.op("conv2d", {"Input": x, "Filter": net.constant(weights)}, "Output", strides=[stride] * 2)
    image = np.float32([2.0004, 2, 0]).reshape(1, 3, 1, 1) * np.ones((6, 6), np.float32)
    np.testing.assert_allclose(*results(net, y, {x: image}), rtol=1e-2)


def test_a_small_depthwise_filter_keeps_what_is_left_when_its_terms_cancel():
    net = Network(0)
    x, taps = net.input([(1, 8, 6, 6)]), np.float32([1, 1, 1, 1, 0.0001, -1, -1, -1, -1]) * 3.3333
    slots = {"Input": x, "Filter": net.constant(np.tile(taps.reshape(3, 3), (8, 1, 1, 1)))}
    y = net.op("depthwise_conv2d", slots, "Output", groups=8)
    np.testing.assert_allclose(*results(net, y, {x: np.full((1, 8, 6, 6), 7, np.float32)}), rtol=1e-2)
