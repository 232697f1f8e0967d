"""The tilings that are worth measuring for a chain, by an estimate of their time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from trtx.ext import Chip
from trtx_fused.nodes import Attention, Dense, pieces, rounded
from trtx_fused.plans import grid_of
from trtx_fused.shares import NANOSECONDS, WAITED
from trtx_fused.sizes import Numbers
from trtx_fused.source import Source
from trtx_fused.steps import Chain
from trtx_fused.tiles import Layout, Tiling, profile_of
from trtx_fused.weights import weight_bytes

LAUNCH_NANOSECONDS = 1300.0
_BLOCK_NANOSECONDS = 20.0
_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)
_COLUMNS = (4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64)
_RUNS = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 512)
_SLICES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_REFINED = 10


@dataclass(eq=False)
class Candidate:
    layout: Layout
    blocks: int
    waves: int
    crowd: int
    """The blocks that the busiest multiprocessor gets."""
    nanoseconds: float = 0.0

    @cached_property
    def source(self) -> Source:
        return Source(self.layout)

    @cached_property
    def work(self) -> list[float]:
        totals = map(sum, zip(*(placed.share.work for placed in self.layout.placed.values()), strict=True))
        return [amount * (self.waves if at < WAITED else self.crowd) for at, amount in enumerate(totals)]

    @cached_property
    def estimate(self) -> float:
        work = sum(amount * each for amount, each in zip(self.work, NANOSECONDS, strict=True))
        return LAUNCH_NANOSECONDS + _BLOCK_NANOSECONDS * self.crowd + work


def candidates(chain: Chain, numbers: Numbers, chip: Chip) -> list[Candidate]:
    """The likeliest first. Tiles are ranked with 256 threads, and the best are then tried in other ways too."""
    profiles = {step: profile_of(step, chain) for step in chain.steps}
    extent = [numbers[size] for size in chain.last.node.extent]

    def candidate(tiling: Tiling) -> Candidate | None:
        slices = pieces(chain.last.node.lanes, tiling.lanes)
        blocks = math.prod(grid_of(chain.spans, extent, tiling.rows, tiling.columns, slices))
        crowd = pieces(blocks, chip.multiprocessors)
        layout = Layout(chain, profiles, tiling, min(crowd, 2))
        if layout.shared > chip.shared_bytes:
            return None
        registers = min(max(placed.share.registers for placed in layout.placed.values()), 128)
        resident = min((chip.shared_bytes + 1024) // (layout.shared + 1024), 65536 // (registers * tiling.threads))
        return Candidate(layout, blocks, pieces(crowd, resident), crowd)

    def ranked(found: list[Candidate | None]) -> list[Candidate]:
        return sorted(filter(None, found), key=lambda one: one.estimate)

    def stagings(tiling: Tiling) -> list[Tiling]:
        """From the most weights in shared memory to none."""
        sizes = {
            weight_bytes(step.heavy, tiling.lanes if step in chain.sliced else step.node.lanes)
            for step in chain.steps
            if isinstance(step.heavy, Dense)
        }
        return [tiling._replace(staged=size) for size in sorted({0, *sizes}, reverse=True) if size < chip.shared_bytes]

    def first_that_fits(tiling: Tiling) -> Candidate | None:
        return next(filter(None, map(candidate, stagings(tiling))), None)

    tiles = list(_tiles(chain, extent))
    sized = [one for one in tiles if _is_likely(chain, extent, one, chip)]
    coarse = ranked(list(map(first_that_fits, sized))) or ranked(list(map(first_that_fits, tiles)))
    others = []
    for tiling in (one.layout.tiling for one in coarse[:_REFINED]):
        for threads, staged in itertools.product((128, 256, 512), stagings(tiling)):
            if (other := staged._replace(threads=threads)) != tiling and staged.staged in (0, tiling.staged):
                others.append(candidate(other))
    return ranked([*coarse, *others])


def _is_likely(chain: Chain, extent: list[int], tiling: Tiling, chip: Chip) -> bool:
    """Neither so large that much of the GPU idles, nor so small that blocks queue up."""
    lanes = chain.last.node.lanes
    blocks = math.prod(grid_of(chain.spans, extent, tiling.rows, tiling.columns, pieces(lanes, tiling.lanes)))
    pixels, is_sliced = tiling.rows * tiling.columns, tiling.lanes < lanes
    widest = max(step.node.lanes for step in chain.trunk)
    if blocks > 2 * chip.multiprocessors and (pixels * widest < 4096 or (pixels < 32 and widest < 4096)):
        return False
    if blocks > 4 * chip.multiprocessors and (pixels * widest < 8192 or (is_sliced and tiling.lanes < 64)):
        return False
    return blocks >= chip.multiprocessors / 3 or pixels <= 16


def _even(size: int, options: tuple[int, ...]) -> list[int]:
    """The options that waste little of an axis."""
    found = {min(option, size) for option in options}
    return sorted(one for one in found if rounded(size, one) <= 1.17 * size or one == min(found))


def _tiles(chain: Chain, extent: list[int]) -> Iterator[Tiling]:
    n, h, w = extent
    if chain.spans == "image":
        tall = 1 if h < 4 or w * h * n < 2048 else 2
        shapes = [
            (a, b) for a in _even(h, _ROWS) for b in _even(w, _COLUMNS) if a >= tall and b >= min(a, w) and a * b <= 512
        ]
        shapes += [(1, 1), (1, min(w, 2))]
    else:
        pixels = h * w * (n if chain.spans == "all" else 1)
        least = 16 if isinstance(chain.stages[0].root, Attention) else 1
        shapes = [(1, run) for run in sorted({min(run, pixels) for run in _RUNS if run >= least})]
    lanes = chain.last.node.lanes
    products = [step.heavy for step in chain.sliced if isinstance(step.heavy, Dense)]
    unit = math.lcm(*(one.block or 16 for one in products), 8)
    widths = {
        min(rounded(pieces(lanes, count), unit), lanes) for count in (_SLICES if chain.last in chain.sliced else (1,))
    }
    for (rows, columns), width in itertools.product(dict.fromkeys(shapes), sorted(widths)):
        yield Tiling(256, rows, columns, width, 0)
