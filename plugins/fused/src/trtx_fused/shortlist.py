"""The sizes of tile that a chain could have, ranked all at once by a rough estimate."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from trtx import Array
from trtx.ext import Chip
from trtx_fused.nodes import Attention, Dense, Total, pieces, rounded
from trtx_fused.plans import grid_of
from trtx_fused.steps import Chain, Step
from trtx_fused.tiles import Profile

_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)
_COLUMNS = (4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64)
_RUNS = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 512)
_SLICES = (1, 2, 3, 4, 6, 8, 9, 12, 16, 24, 32, 48, 64, 128, 256)
_MOST_PIXELS, _LIKELY_KEYS = 512, 128
# Nanoseconds of a multiprocessor, for each value and for each of these.
_INSTRUCTION, _TAP, _PRODUCT, _PIPED_PRODUCT, _BYTE = 0.005, 0.004, 0.0008, 0.00033, 0.012
_STEP, _BLOCK = 250, 100
_LEAST_RING = 48 << 10


def shortlist(chain: Chain, profiles: Mapping[Step, Profile], extent: Sequence[int], chip: Chip) -> list[list[int]]:
    """The rows, columns and lanes of each tile that may fit into shared memory, the likeliest first."""
    w, h, n = grid_of(chain.spans, extent, 1, 1, 1)
    shapes = _rectangles(h, w) if chain.spans == "image" else _runs(chain, w)
    tiles = np.array([(*shape, width) for shape, width in itertools.product(shapes, _widths(chain))])
    rows, columns, lanes = tiles.T
    blocks = n * -(-h // rows) * -(-w // columns) * -(-chain.last.node.lanes // lanes)
    work, shared = _each_block(chain, profiles, rows, columns, lanes)
    crowd = -(-blocks // chip.multiprocessors)
    resident = np.clip(chip.shared_bytes // np.maximum(shared, 1), 1, 3)
    nanoseconds = -(-crowd // resident) * (_STEP * len(chain.steps) + 0.4 * work) + crowd * (_BLOCK + 0.6 * work)
    order = np.argsort(nanoseconds, kind="stable")
    return list(tiles[order[shared[order] <= chip.shared_bytes]].tolist())


def _each_block(
    chain: Chain, profiles: Mapping[Step, Profile], rows: Array, columns: Array, slice_: Array
) -> tuple[Array, Array]:
    """Its nanoseconds, and the least shared memory that it needs."""
    work, shared = np.zeros(len(rows)), np.full(len(rows), _LEAST_RING * bool(chain.piped))
    for step in reversed(chain.trunk):
        node, profile = step.heavy, profiles[step]
        lanes = slice_ if step in chain.sliced or step is chain.last else step.node.lanes
        values = rows * columns * lanes
        loaded = 2 * (bool(step.copied) + len(step.operands)) + profile.fetched
        work += values * (_INSTRUCTION * (profile.effort + 2) + _BYTE * (loaded + profile.stored))
        shared += 2 * values * bool(step.held)
        if isinstance(node, Dense):
            depth, piped = node.terms, step in chain.piped
            pixels = -(-rows * columns // (unit := 64 if piped else 16)) * unit
            work += depth * np.maximum(lanes, 16) * (pixels * (_PIPED_PRODUCT if piped else _PRODUCT) + 2 * _BYTE)
            work += rows * columns * depth * 2 * _BYTE * (step.source is None)
            shared += np.where(piped & (pixels > _MOST_PIXELS), 1 << 20, 0)
        elif isinstance(node, Attention):  # each block reads all keys and values, of which there may be this many
            work += _LIKELY_KEYS * lanes * (4 * _BYTE + 2 * _PRODUCT * np.maximum(columns, 16))
        elif node and not isinstance(node, Total):
            work += values * _TAP * max(math.prod(node.window.sizes), 4)
        if node:
            sizes, strides, gaps = node.window.sizes, node.window.strides, node.window.dilations
            rows, columns = (
                _reached(count, strides[at], (sizes[at] - 1) * gaps[at], node.sources[0].extent[1 + at])
                for at, count in enumerate((rows, columns))
            )
    return work, shared


def _reached(count: Array, stride: int, reach: int, size: int | str) -> Array:
    """The pixels of its source that so many windows along an axis read."""
    needed: Array = (count - 1) * stride + reach + 1
    return np.minimum(needed, size + reach // 2) if reach and isinstance(size, int) else needed


def _even(size: int, options: tuple[int, ...]) -> list[int]:
    """The options that waste little of an axis."""
    found = {min(option, size) for option in options}
    return sorted(one for one in found if rounded(size, one) <= 1.17 * size or one == min(found))


@functools.cache
def _rectangles(h: int, w: int) -> list[tuple[int, int]]:
    pairs = itertools.product(_even(h, _ROWS), _even(w, _COLUMNS))
    shapes = [(a, b) for a, b in pairs if b >= min(a, w) and a * b <= _MOST_PIXELS]
    return list(dict.fromkeys([*shapes, (1, 1), (1, min(w, 2))]))


def _runs(chain: Chain, pixels: int) -> list[tuple[int, int]]:
    least = 16 if isinstance(chain.stages[0].root, Attention) else 1
    return [(1, run) for run in sorted({min(run, pixels) for run in _RUNS if run >= least})]


def _widths(chain: Chain) -> list[int]:
    lanes, units = chain.last.node.lanes, [8]
    if isinstance(first := chain.trunk[0].heavy, Attention) and chain.trunk[0] in chain.sliced:
        width = rounded(first.head_size, 16)
        return [one for one in range(width, lanes + 1, width) if not lanes % one]
    for step in chain.sliced:
        if isinstance(step.heavy, Dense):
            units.append(32 if step in chain.piped else step.heavy.block or 16)
    counts = _SLICES if chain.last in chain.sliced else (1,)
    return sorted({min(rounded(pieces(lanes, count), math.lcm(*units)), lanes) for count in counts})
