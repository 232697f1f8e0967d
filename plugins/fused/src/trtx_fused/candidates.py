"""The tilings that are worth measuring for a chain, by an estimate of their time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from trtx.ext import Chip
from trtx_fused.nodes import Dense, pieces
from trtx_fused.plans import LAUNCH_NANOSECONDS, grid_of
from trtx_fused.shares import NANOSECONDS, WAITED
from trtx_fused.shortlist import shortlist
from trtx_fused.sizes import Numbers, Unfit
from trtx_fused.source import Source
from trtx_fused.steps import Chain
from trtx_fused.tiles import Layout, Tiling, profile_of
from trtx_fused.weights import weight_bytes

_BLOCK_NANOSECONDS, _WAVE_NANOSECONDS = 97.0, 297.0
_FIRST, _LATER, _VARIED, _KEPT = 4, 20, 6, 20
_RINGS = (200 << 10, 144 << 10, 104 << 10, 72 << 10, 48 << 10)


@dataclass(eq=False)
class Candidate:
    """`crowd` is the number of blocks that the busiest multiprocessor gets, which it runs in so many `waves`."""

    layout: Layout
    numbers: Numbers
    waves: int
    crowd: int
    nanoseconds: float | None = None

    @cached_property
    def source(self) -> Source:
        return Source(self.layout)

    @property
    def blocks(self) -> int:
        return _blocks(self.layout.chain, self.layout.tiling, self.numbers)

    @cached_property
    def work(self) -> list[float]:
        totals = map(sum, zip(*(placed.share.work for placed in self.layout.placed.values()), strict=True))
        return [amount * (self.waves if at < WAITED else self.crowd) for at, amount in enumerate(totals)]

    @cached_property
    def estimate(self) -> float:
        work = sum(amount * each for amount, each in zip(self.work, NANOSECONDS, strict=True))
        return LAUNCH_NANOSECONDS + _BLOCK_NANOSECONDS * self.crowd + _WAVE_NANOSECONDS * self.waves + work


def _blocks(chain: Chain, tiling: Tiling, numbers: Numbers) -> int:
    extent, slices = [numbers[size] for size in chain.last.node.extent], pieces(chain.last.node.lanes, tiling.lanes)
    return math.prod(grid_of(chain.spans, extent, tiling.rows, tiling.columns, slices))


class Search:
    """For one chain at one set of sizes. Most chains are never measured, so at first only a few tiles are tried.

    Attributes:
        likeliest: The best of those, or None if no tile fits.
    """

    def __init__(self, chain: Chain, numbers: Numbers, chip: Chip) -> None:
        self.chain, self._numbers, self._chip = chain, numbers, chip
        self._profiles = {step: profile_of(step, chain) for step in chain.steps}
        extent = [numbers[size] for size in chain.last.node.extent]
        self._tiles = iter(shortlist(chain, self._profiles, extent, chip))
        self._found: dict[Tiling, Candidate | None] = {}
        self._try_tiles(_FIRST)
        self.likeliest = next(iter(self._ranked()), None)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The likeliest first. Tilings that are much alike are wrong alike, so each counts against its like."""
        self._try_tiles(_LATER)
        for tiling in [one.layout.tiling for one in self._ranked()[:_VARIED]]:
            for threads in (128, 256, 512):
                self._first_that_fits(self._stagings(tiling._replace(threads=threads), self._chip.shared_bytes))
                self._first_that_fits(self._stagings(tiling._replace(threads=threads), 0))
        left, found = {one: one.estimate for one in self._ranked()}, list[Candidate]()
        while left and len(found) < _KEPT:
            found.append(best := min(left, key=left.__getitem__))
            del left[best]
            taken = best.layout.tiling
            for one in left:
                own = one.layout.tiling
                alike = (own[1:4] == taken[1:4]) + ((own.threads, own.lanes) == (taken.threads, taken.lanes))
                left[one] += 0.03 * alike * one.estimate
        return found

    def moved(self, candidate: Candidate) -> Candidate:
        """The very same kernel at this search's sizes."""
        moved = self._placed(candidate.layout)
        moved.source = candidate.source
        return moved

    def _ranked(self) -> list[Candidate]:
        return sorted(filter(None, self._found.values()), key=lambda one: one.estimate)

    def _try_tiles(self, count: int) -> None:
        for rows, columns, lanes in self._tiles:
            for threads in (256, 512)[: 1 + bool(self.chain.piped)]:
                tiling = Tiling(threads, rows, columns, lanes, 0, 0)
                if self._first_that_fits(self._stagings(tiling, self._chip.shared_bytes)):
                    count -= 1
                    break
            if not count:
                return

    def _stagings(self, tiling: Tiling, most: int) -> Iterator[Tiling]:
        """From the most weights in shared memory to the fewest. With a `most` of 0, two blocks may fit together."""
        chain = self.chain
        sizes = {
            weight_bytes(step.heavy, tiling.lanes if step in chain.sliced else step.node.lanes)
            for step in chain.steps
            if isinstance(step.heavy, Dense) and step not in chain.piped
        }
        for staged in sorted({0, *(size for size in sizes if size < most)}, reverse=True):
            for ring in (_RINGS if most else _RINGS[2:]) if chain.piped else (0,):
                yield tiling._replace(staged=staged, ring=ring)

    def _first_that_fits(self, tilings: Iterable[Tiling]) -> bool:
        for tiling in tilings:
            if tiling not in self._found:
                self._found[tiling] = self._candidate(tiling)
            if self._found[tiling]:
                return True
        return False

    def _candidate(self, tiling: Tiling) -> Candidate | None:
        try:
            layout = Layout(self.chain, self._profiles, tiling, min(self._crowd(tiling), 2))
        except Unfit:
            return None
        return self._placed(layout) if layout.shared <= self._chip.shared_bytes else None

    def _crowd(self, tiling: Tiling) -> int:
        return pieces(_blocks(self.chain, tiling, self._numbers), self._chip.multiprocessors)

    def _placed(self, layout: Layout) -> Candidate:
        crowd, by_registers = self._crowd(layout.tiling), 65536 // (layout.registers * layout.tiling.threads)
        resident = min((self._chip.shared_bytes + 1024) // (layout.shared + 1024), by_registers)
        return Candidate(layout, self._numbers, pieces(crowd, resident), crowd)
