"""Tuning, with stopwatches that need no GPU."""

import math
import random
import shutil

import numpy as np
import pytest
from generated import BLOCKS, Network, excited, network, shuffled, sliced, transformer
from on_cpu import Machine, guarded
from proving import CHIPS

from trtx.ext import Planner, Settings, installed
from trtx_fused import fusing, measuring, plans


class Stopwatch:
    chip = CHIPS[-1]

    def __init__(self, seconds):
        self.seconds = seconds


def fused(draft, seconds):
    graph = draft.graph()
    graph = Planner(graph, Settings.of(graph, precision="fp16", shapes=draft.ranges)).graph
    return fusing.fuse(graph, installed(), Stopwatch(seconds), ())


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(
    "seed",
    [
        *(BLOCKS.index(block) for block in (shuffled, sliced, excited, transformer)),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 200)),
    ],
)
def test_a_kernel_that_is_timed_stays_within_its_stand_ins(monkeypatch, seed):
    """A stray address would end every use of the GPU in the process."""
    monkeypatch.setattr(measuring, "_SOURCES", 0)
    timed = []

    def seconds(launches, nbytes):
        machine, filling = Machine([], launches=launches), np.full(-(-nbytes // 4), 0xA0002000, np.uint32).tobytes()
        for launch in launches:
            names = ("weights", True), ("status", True), ("read", False), ("written", False)
            machine.launch(launch, {name: guarded(filling) for name in names}, waits=True)
        timed.extend(launches)
        return [1e-6] * len(launches)

    assert bool(fused(network(seed, 1), seconds)) == bool(timed)


def separable(*shapes):
    net = Network(0, len(shapes))
    x = net.input(shapes)
    slots = {"Input": x, "Filter": net.weight(16, 1, 3, 3)}
    net.outputs.append(net.conv(net.op("depthwise_conv2d", slots, "Output", groups=16, paddings=[1, 1]), 24))
    return net, x


def test_the_kernel_that_was_measured_fastest_is_launched():
    times, pick = {}, random.Random(0)

    def seconds(launches, nbytes):
        return [times.setdefault(one.source, pick.choice([math.inf, pick.uniform(1e-6, 2e-6)])) for one in launches]

    net, x = separable((2, 16, 24, 24))
    (fusion,) = fused(net, seconds)
    _, *launches = plans.bind(fusion.plan, {x: (2, 16, 24, 24)}).launches
    whole = [time for source, time in times.items() if "depthwise<Step" in source and "dense<Step" in source]
    assert len(whole) > 10
    assert [times[one.source] for one in launches] == [min(whole)]


def test_over_a_range_each_size_gets_tiles_that_suit_it():
    def seconds(launches, nbytes):
        """A block takes as long as its tile is large, and 132 run at a time."""
        return [-(-math.prod(one.grid) // 132) * (1e-6 + one.shared * 1e-10) for one in launches]

    net, x = separable((1, 16, 8, 8), (1, 16, 32, 32))
    net.ranges[x] = [(1, 16, 8, 8), (1, 16, 128, 128), (1, 16, 2048, 2048)]
    (fusion,) = fused(net, seconds)
    launches = [plans.bind(fusion.plan, {x: (1, 16, side, side)}).launches[-1] for side in (64, 128, 512)]
    tiles = [side * side / math.prod(one.grid) for side, one in zip((64, 128, 512), launches, strict=True)]
    assert tiles == sorted(set(tiles))
    assert {one.source for one in launches} <= set(plans.sources(fusion.plan))
