"""Generated blocks against the reference, with the kernels' source run on the CPU."""

import functools
import shutil
import statistics

import pytest
from generated import BLOCKS, network, tangle
from on_cpu import Machine
from proving import Proof

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
QUICK, TANGLES = 2 * len(BLOCKS), 10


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


def test_most_of_those_blocks_are_fused():
    """Else the tests above could pass with nothing to check."""
    assert statistics.mean(proof_of(seed).fused_share for seed in range(QUICK)) > 0.7
    assert statistics.mean(tangle_of(seed).fused_share for seed in range(TANGLES)) > 0.4
