"""What is added to the scores of attention."""

import shutil

import numpy as np
import pytest
from generated import Network
from on_cpu import Machine
from proving import Proof

import trtx

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
LOWEST = np.finfo(np.float32).min


def proof_with(mask_of):
    """Of attention over 2 x 21 tokens with 3 heads, whose tokens and mask are inputs or constants."""
    net = Network(0)
    x = net.linear(net.input([(2, 21, 8)]), 8)
    q, k, v = (net.transpose(net.reshape(net.linear(x, 24), 0, 0, 3, 8), 0, 2, 1, 3) for _ in range(3))
    scores = net.binary("add", net.op("matmul_v2", {"X": q, "Y": k}, trans_y=True), mask_of(net))
    mixed = net.op("matmul_v2", {"X": net.op("softmax", scores, axis=-1), "Y": v})
    net.outputs.append(net.linear(net.reshape(net.transpose(mixed, 0, 2, 1, 3), 0, 0, 24)))
    proof = Proof(net, keep_fp32=[scores])
    assert [op.type for fusion in proof.fusions for op in fusion.ops].count("softmax") == 1
    return proof


@pytest.mark.parametrize("shape", [(21,), (21, 21), (3, 1, 21), (2, 1, 21, 1), (2, 3, 21, 21)], ids=str)
def test_a_constant_mask_is_broadcast(shape):
    proof = proof_with(lambda net: net.weight(*shape, spread=3))
    proof.check(Machine(proof.fusions))


def test_a_mask_in_fp32_may_leave_out_keys_by_any_large_number():
    proof = proof_with(lambda net: net.input([(2, 1, 21, 21)]))
    machine, (feed,) = Machine(proof.fusions), proof.draft.feeds()
    for number in (-1e4, LOWEST, -np.inf):
        feed["x1"] = np.float32(np.where(np.tri(21, dtype=bool), np.zeros((2, 1, 1, 1)), number))
        feed["x1"][1, 0, 5] = max(number, LOWEST)  # a query with no key takes the mean of all
        ((outputs, status),) = proof.run(machine, feed)
        assert not status
        for name, right in trtx.reference(proof.draft.graph(), feed).items():
            np.testing.assert_allclose(outputs[name], right, atol=0.01)
    feed["x1"][1, 0, 5] = -np.inf
    assert proof.run(machine, feed)[0][1], "the result is NaN"
