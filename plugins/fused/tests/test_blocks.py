"""Generated blocks against the reference, with the kernels' source run on the CPU."""

import functools
import shutil
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
from generated import BLOCKS, Network, network, tangle
from on_cpu import Machine
from proving import Proof, check_outputs

from trtx import Graph, Op, Region, TensorType

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
QUICK, TANGLES = len(BLOCKS), 8


def seeds(quick, all_):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, all_))]


@functools.lru_cache(QUICK)
def proof_of(seed):
    return Proof(network(seed), seed)


@functools.lru_cache(TANGLES)
def tangle_of(seed):
    return Proof(tangle(seed), seed)


@pytest.mark.parametrize("seed", seeds(QUICK, 400), ids=lambda seed: f"{seed}-{BLOCKS[seed % len(BLOCKS)].__name__}")
def test_blocks_are_right_however_they_are_cut_and_tiled(seed):
    proof_of(seed).check(Machine(proof_of(seed).fusions))


@pytest.mark.parametrize("seed", seeds(TANGLES, 200))
def test_a_tangle_of_ops_is_right_as_far_as_it_is_fused(seed):
    tangle_of(seed).check(Machine(tangle_of(seed).fusions))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=pytest.mark.slow) for seed in range(400, 500)])
def test_blocks_are_right_around_ops_that_are_kept_in_fp32(seed):
    net = network(seed)
    proof = Proof(net, seed, keep_fp32=[op.writes[0] for op in net.ops if net.chance(0.15)])
    proof.check(Machine(proof.fusions))


def test_an_op_in_fp32_may_give_fp16_to_the_next():
    net = Network(0)
    y = net.op("relu", net.op("tanh", net.image([(1, 3, 4)], 8)))
    net.outputs.append(net.conv(y, 8, ends=False))
    check_whole(net, keep_fp32=["tanh"])


def check_whole(net, seed=0, **options):
    proof = Proof(net, seed, **options)
    assert proof.fused_share == 1
    proof.check(Machine(proof.fusions))
    return "".join(text for fusion in proof.fusions for text in fusion.plan["texts"])


def test_each_way_to_resize_is_right():
    net = Network(0, 3)
    x = net.conv(net.image([(1, 2, 3), (2, 7, 6), (1, 4, 5)], 8), 8, ends=False)
    ways = [("nearest", False, 0), ("bilinear", False, 0), ("bilinear", False, 1), ("bilinear", True, 0)]
    for method, corners, mode in ways:
        for size in ({"scale": [2.0, 1.5]}, {"out_h": 3, "out_w": 11}):
            attrs = {"interp_method": method, "align_corners": corners, "align_mode": mode, **size}
            net.outputs.append(net.op(f"{method}_interp_v2", x, **attrs))
    check_whole(net)


@pytest.mark.parametrize("sizes", [[(2, 6, 5)], [(1, 4, 4), (2, 9, 7), (1, 5, 6)]], ids=["one shape", "a range"])
def test_each_way_to_pad_and_to_crop_is_right(sizes):
    net = Network(0, len(sizes))
    x = net.conv(net.image(sizes, 8), 8, ends=False)
    framed = [
        net.op("pad2d", x, paddings=[0, 1, 2, 0]),
        net.op("pad", x, paddings=[0, 0, 0, 0, 1, -1, -2, 1], pad_value=-1.5),
        net.op("slice", {"Input": x}, axes=[2, 3], starts=[1, 0], ends=[2**31 - 1, -2]),
        net.op("slice", {"Input": x}, axes=[3], starts=[2], ends=[-1]),
    ]
    net.outputs += [*framed, *(net.conv(one, 8, (2,), ends=False) for one in framed)]
    check_whole(net)


def test_a_mean_of_the_input_waits_until_its_sums_are_cleared():
    net = Network(0)
    net.outputs.append(net.conv(net.mean(net.image([(2, 9, 7)], 12)), 8, ends=False))
    check_whole(net)


@pytest.mark.parametrize("fed", [False, True], ids=["from a tile", "fed"])
def test_a_piped_product_goes_round_its_ring_many_times(fed):
    net = Network(0)
    x = net.conv(net.image([(1, 5, 7)], 8), 136, ends=False)
    net.outputs.append(net.conv(x, 40, (3,), ends=False))
    wanted = f"FED = {int(fed)};"
    seed = next(seed for seed in range(200) if wanted in Proof(net, seed).fusions[0].plan["texts"][-1])
    assert "piped_dense" in check_whole(net, seed)


def test_the_product_between_two_layers_of_an_lstm_is_fused_over_a_range():
    """Its input's sizes come from a kernel's rule. In an engine it made each new shape wait for TensorRT."""
    rng = np.random.default_rng(0)
    weights = {f"w{at}": rng.normal(0, 0.3, (32, 8) if at < 4 else 32).astype("float32") for at in range(8)}
    inputs = {"Input": "x", "PreState": ["zeros", "zeros"], "WeightList": list(weights)}
    attrs = {"mode": "LSTM", "input_size": 8, "hidden_size": 8, "num_layers": 2, "is_test": True}
    zeros = {"shape": [2, -1, 8], "value": 0.0, "input_dim_idx": 1, "output_dim_idx": 1}
    ops = [
        Op("fill_constant_batch_size_like", {"Input": "x"}, {"Out": "zeros"}, zeros),
        Op("rnn", inputs, {"Out": "y"}, attrs),
    ]
    shapes = [(2, 1, 8), (5, 2, 8), (9, 3, 8)]
    draft = SimpleNamespace(
        graph=lambda: Graph({"x": TensorType("float32", [-1, -1, 8])}, ops, ["y"], weights),
        ranges={"x": shapes},
        feeds=lambda: [{"x": rng.normal(size=shape).astype("float32")} for shape in shapes],
    )
    proof = Proof(draft)
    assert [op.type for fusion in proof.fusions for op in fusion.ops].count("matmul_v2") == 2
    proof.check(Machine(proof.fusions))


def test_a_result_that_is_only_guarded_does_not_get_the_sizes_of_another_input():
    """Nothing is known of one side's result. It has one sample here, and the other side's would have three."""
    rng = np.random.default_rng(0)
    unknown = [
        Op("slice", {"Input": "x"}, {"Out": "first"}, {"axes": [0], "starts": [0], "ends": [1]}),
        Op("masked_select", {"X": "sizes", "Mask": "mask"}, {"Y": "shape"}),
        Op("reshape2", {"X": "first", "Shape": "shape"}, {"Out": "b"}, {"shape": []}),
    ]
    sides = {
        "then": Region.of((), [Op("tanh", {"X": "x"}, {"Out": "a"})], ["a"]),
        "otherwise": Region.of((), unknown, ["b"]),
    }
    ops = [
        Op("if", {"Cond": "go"}, {"Out": "y"}, {}, sides),
        *(Op("matmul_v2", {"X": name, "Y": "w"}, {"Out": f"{name}w"}) for name in "xy"),
    ]
    feed = {"x": rng.standard_normal((3, 4, 8), "float32"), "go": np.array([False]), "mask": np.arange(4) < 3}
    types = {name: TensorType.of(array) for name, array in feed.items()} | {"x": TensorType("float32", [-1, -1, 8])}
    weights = {"sizes": np.int32([1, -1, 8, 1]), "w": rng.standard_normal((8, 8), "float32")}
    graph = Graph(types, ops, ["xw", "yw"], weights)
    proof = Proof(SimpleNamespace(graph=lambda: graph, ranges={"x": [(1, 2, 8), (2, 3, 8), (4, 5, 8)]}))
    found = {name: one for outputs, _ in proof.run(Machine(proof.fusions), feed) for name, one in outputs.items()}
    assert [one.shape[0] for one in found.values()] in ([3, 1], [1, 3])
    check_outputs(proof.graph, feed, found, proof.registry)


def test_most_of_those_blocks_are_fused():
    """Else the tests above could pass with nothing to check."""
    assert statistics.mean(proof_of(seed).fused_share for seed in range(QUICK)) > 0.7
    assert statistics.mean(tangle_of(seed).fused_share for seed in range(TANGLES)) > 0.4
