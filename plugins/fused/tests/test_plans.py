"""What the fuser gives the core: regions, their plans at each shape, and sources that NVRTC takes."""

import json
from types import SimpleNamespace

import pytest
from generated import BLOCKS, Network, excited, interrupted, network, shuffled, transformer
from proving import Proof

from trtx import Unsupported
from trtx.ext import Chip
from trtx_fused import fusing, plans


def proof_of(block, chip=None, share=1):
    seeds = range(BLOCKS.index(block), 1000, len(BLOCKS))
    return next(proof for seed in seeds if (proof := Proof(network(seed, 1), seed, chip=chip)).fused_share >= share)


@pytest.fixture(scope="module")
def added():
    """The plan for two images that are convolved without padding, added, and convolved again."""
    net = Network(0, 3)
    images = [net.input([(1, 8, 4, 4), (70, 8, 9, 9), (2, 8, 6, 6)]) for _ in range(2)]
    first, second = (net.op("conv2d", {"Input": x, "Filter": net.weight(8, 8, 3, 3)}, "Output") for x in images)
    net.outputs.append(net.conv(net.binary("add", first, second), 8, ends=False))
    net.ranges = {x: [(2, 8, 4, 4), (2, 8, 6, 6), (70, 8, 9, 9)] for x in images}
    (fusion,) = Proof(net).fusions
    return fusion.plan


@pytest.mark.parametrize(
    ("first", "second", "error", "message"),
    [
        ((2, 8, 6, 6), (2, 8, 6, 7), ValueError, "elementwise_add.*the sizes [45] and [45] .* do not agree"),
        ((2, 8, 6, 6), (3, 8, 6, 6), ValueError, "do not agree"),
        ((2, 8, 6, 6), (2, 8, 6, 3), Unsupported, "elementwise_add.*broadcasts"),
        ((2, 8, 2, 6), (2, 8, 2, 6), Unsupported, "empty"),
        ((0, 8, 6, 6), (0, 8, 6, 6), Unsupported, "empty"),
        ((70000, 8, 6, 6), (70000, 8, 6, 6), Unsupported, "65535"),
        ((2, 8, 1 << 15, 1 << 15), (2, 8, 1 << 15, 1 << 15), Unsupported, r"2\^31"),
    ],
)
def test_shapes_that_the_ops_or_the_kernels_do_not_take_are_refused(added, first, second, error, message):
    with pytest.raises(error, match=message) as caught:
        plans.bind(added, {"x0": first, "x1": second})
    assert isinstance(caught.value, Unsupported) == (error is Unsupported)


def test_a_new_shape_needs_no_new_source(added):
    for shape in [(1, 8, 3, 3), (5, 8, 700, 31)]:
        bound = plans.bind(added, {"x0": shape, "x1": shape})
        assert list(bound.outputs.values()) == [(shape[0], 8, shape[2] - 2, shape[3] - 2)]
        assert {launch.source for launch in bound.launches} <= set(plans.sources(added))


@pytest.mark.parametrize("block", [excited, shuffled, transformer], ids=lambda block: block.__name__)
def test_a_plan_survives_json(block):
    proof = proof_of(block)
    for fusion in proof.fusions:
        stored = json.loads(json.dumps(fusion.plan, allow_nan=False))
        assert plans.sources(stored) == plans.sources(fusion.plan)
        for feed in proof.draft.feeds():
            shapes = {name: values.shape for name, values in feed.items()}
            first, second = (plans.bind(plan, shapes) for plan in (fusion.plan, stored))
            assert repr(first) == repr(second)


@pytest.mark.parametrize("capability", [(7, 0), (7, 5)])
def test_nothing_is_fused_before_ampere(capability):
    proof, stopwatch = proof_of(excited), SimpleNamespace(chip=Chip(capability, 40, 64 << 10))
    assert fusing.fuse(proof.graph, proof.registry, stopwatch, None) == []


def _compiled(block, capability):
    nvrtc = pytest.importorskip("trtx_cuda.nvrtc")
    proof = proof_of(block, Chip(capability, 132, 227 << 10), 0.8 if block is interrupted else 1)
    sources = {source for fusion in proof.fusions for source in plans.sources(fusion.plan)}
    return [nvrtc.compile_generated(source, capability) for source in sources]


@pytest.mark.parametrize(("block", "capability"), [(excited, (8, 0)), (transformer, (9, 0))])
def test_nvrtc_compiles_the_sources(block, capability):
    assert {cubin[:4] for cubin in _compiled(block, capability)} == {b"\x7fELF"}


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(8, 0), (8, 9), (9, 0), (12, 0)], ids=str)
@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.__name__)
def test_nvrtc_compiles_each_block_for_each_gpu(block, capability):
    assert {cubin[:4] for cubin in _compiled(block, capability)} == {b"\x7fELF"}
