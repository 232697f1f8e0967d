"""The bytes of a node's constants, in the order in which the kernels read them. No size of tile changes that."""

import math
from typing import NamedTuple

import numpy as np

from trtx import Array
from trtx.ext import round_filter
from trtx_fused.nodes import Constant, Dense, Depthwise, Input, Node, Pick, rounded

_HALF = np.dtype(np.float16)


class Packing(NamedTuple):
    """A node's constants. Those of a product lie in `panels` if it is piped."""

    node: Node
    panels: bool = False


def packed(packing: Packing) -> Array:
    node = packing.node
    if isinstance(node, Constant):
        return node.values.astype(np.float32)
    if isinstance(node, Input):
        return np.asarray(node.values, node.dtype)
    if isinstance(node, Pick):
        return node.picked.astype(np.int32)
    if isinstance(node, Depthwise):
        assert node.weights is not None
        taps = node.weights.astype(np.float32) if node.in_float else round_filter(node.weights, _HALF)
        return taps[node.channels].T
    assert isinstance(node, Dense)
    return _in_panels(_matrix(node)) if packing.panels else _for_tensor_cores(_matrix(node))


def packed_bytes(packing: Packing) -> int:
    if isinstance(node := packing.node, Dense):
        return (
            2 * rounded(node.lanes, 32) * rounded(node.terms, 64) if packing.panels else weight_bytes(node, node.lanes)
        )
    if isinstance(node, Depthwise):
        return node.bytes_per_weight * node.lanes * math.prod(node.window.sizes)
    return packed(packing).nbytes


def weight_bytes(node: Dense, lanes: int) -> int:
    """Those for so many lanes of its result."""
    return 2 * rounded(lanes, 16) * rounded(node.terms, 16)


def _matrix(node: Dense) -> Array:
    """A row for each lane of the result, by tap and then by the source's lane."""
    groups, each, inputs, taps = node.weights.shape
    filters = round_filter(node.weights.reshape(groups * each, inputs, taps), _HALF)
    matrix = np.zeros((rounded(node.lanes, 16), taps, node.depth), _HALF)
    if groups == 1 and np.array_equal(node.inputs, np.arange(inputs)):  # far faster than a scatter
        matrix[: node.lanes, :, :inputs] = filters[node.outputs].transpose(0, 2, 1)
    elif groups == 1:
        matrix[: node.lanes, :, node.inputs] = filters[node.outputs].transpose(0, 2, 1)
    else:
        lanes = node.inputs.reshape(groups, inputs)[node.outputs // each] % node.depth
        matrix[np.arange(node.lanes)[:, None], :, lanes] = filters[node.outputs]
    return matrix.reshape(len(matrix), -1)


def _for_tensor_cores(matrix: Array) -> Array:
    """Blocks of 16 x 16, as the lanes of a warp hold them for two `mma.m16n8k16`, with the outputs interleaved."""
    matrix = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 16)])
    # An output is (block, quad, which product, odd), and an input (step, upper half, lane of the quad, odd).
    blocks = matrix.reshape(len(matrix) // 16, 4, 2, 2, -1, 2, 4, 2)
    return blocks.transpose(0, 4, 1, 3, 6, 2, 5, 7)


def _in_panels(matrix: Array) -> Array:
    """For each 64 inputs, the squares of 8 x 8 that `wgmma` reads. A lane ends with eight neighbouring outputs."""
    matrix = np.pad(matrix, [(0, -len(matrix) % 32), (0, -matrix.shape[1] % 64)])
    # An output is (block, lane of the quad, square, odd), and an input (panel, square, column).
    squares = matrix.reshape(len(matrix) // 32, 4, 4, 2, -1, 8, 8)
    return squares.transpose(4, 0, 2, 5, 1, 3, 6)
