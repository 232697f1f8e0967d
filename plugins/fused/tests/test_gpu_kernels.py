"""The generated blocks as whole models on a GPU, where launches overlap. `TRTX_FUSED_SEEDS=0:500` runs more."""

import os
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from generated import BLOCKS, Network, excited, network, tangle
from proving import check_outputs, fused_anyhow

import trtx
from trtx import Graph
from trtx.ext import Planner, Settings, installed
from trtx.tooling import compile_fused

# A call that fp32 or the host answers would prove nothing.
pytestmark = pytest.mark.filterwarnings("error::trtx.OverflowWarning", "error::trtx.FallbackWarning")
SEEDS = range(*map(int, os.environ.get("TRTX_FUSED_SEEDS", f"0:{len(BLOCKS)}").split(":")))
DRAFTS = {"small": network, "large": lambda seed: network(seed, 4, 8), "tangle": tangle}
REPEATS = 4


@pytest.mark.parametrize("kind", DRAFTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_model_is_right_and_gives_the_same_bits_at_each_call(gpu, kind, seed):
    draft, registry = DRAFTS[kind](seed), copy(installed())
    with gpu.stopwatch() as stopwatch:
        chip = stopwatch.chip

    def fuse(graph, catalog, *_):
        return fused_anyhow(graph, catalog, seed, chip)

    registry.fusers = {"trtx-fused": replace(registry.fusers["trtx-fused"], fuse=fuse)}
    loaded = draft.graph()
    graph = Planner(loaded, Settings.of(loaded, precision="fp16", shapes=draft.ranges)).graph
    with compile_fused(loaded, tuned=False, device="cuda", registry=registry, shapes=draft.ranges) as model:
        if not model.program.fused:
            pytest.skip("nothing is fused")
        for feed in draft.feeds():
            first = model.run(feed)
            check_outputs(graph, feed, first, registry)
            # Between calls memory holds the results of other data, which a launch that starts too early would read.
            other = {name: np.ascontiguousarray(np.flip(values)) for name, values in feed.items()}
            for _ in range(REPEATS):
                model.run(other)
                for name, found in model.run(feed).items():
                    np.testing.assert_array_equal(found, first[name])


@pytest.mark.slow
@pytest.mark.usefixtures("gpu")
def test_an_inner_tensor_may_have_more_elements_than_an_int_counts(monkeypatch):
    """The image repeats one patch, and so has the same mean. That mean makes the kernels store their 64 channels."""
    monkeypatch.setenv("TRTX_MAX_TENSOR_BYTES", str(1 << 34))
    net, repeats = Network(1, 2), (1, 1, 280, 290)
    x = net.input([(1, 1, 18, 22), (1, 1, 22, 26)])
    y = excited(net, net.op("relu", net.conv(x, 64, ends=False)))
    y = net.conv(net.op("pool2d", y, pooling_type="max", ksize=[2, 2], strides=[2, 2]), 1, ends=False)
    patch = net.samples[1][x]
    image = np.tile(patch, repeats)
    assert image.size * 64 > 1 << 31
    graph = Graph(net.inputs, net.ops, [y], net.weights)
    with compile_fused(graph, tuned=False, device="cuda", shapes={x: image.shape}) as model:
        assert not model.program.engines
        found = model.run({x: image})[y]
    right = trtx.reference(graph, {x: patch})[y]
    assert np.abs(found - np.tile(right, repeats)).max() < 0.01 * np.abs(right).max()
