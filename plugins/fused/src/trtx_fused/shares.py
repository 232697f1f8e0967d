"""How the threads of a block share the work of one step, and what that is likely to cost.

The estimate only picks the candidates that are then measured.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from trtx.ext import forms
from trtx_fused.nodes import pieces, rounded
from trtx_fused.sizes import Unfit


class Work(NamedTuple):
    """Of one block. The first three are waited for once, and the others add up over a multiprocessor's blocks.

    Attributes:
        steps: Barriers.
        trips: Round trips to the L2 cache, one after another.
        serial: The instructions of the busiest warp.
        issued: The instructions of all warps.
        banked: Cycles of shared memory.
        products: Instructions of the tensor cores.
        fetched: Bytes read from the L2 cache.
        staged: Those that arrive before the launch in front has ended, if there is room beside it.
        stored: Bytes written.
        piped: Cycles of a pipeline, in which products, shared memory and copies overlap.
    """

    steps: float = 0
    trips: float = 0
    serial: float = 0
    issued: float = 0
    banked: float = 0
    products: float = 0
    fetched: float = 0
    staged: float = 0
    stored: float = 0
    piped: float = 0


NANOSECONDS = Work(245, 110, 1.08, 0.056, 0.52, 0.2, 0.0057, 0.0106, 0.015, 0.72)
"""For each unit of work, fitted to measurements on an H200."""
WAITED = 3
_KEY_BYTES = 80 << 10


class Tile(NamedTuple):
    """`effort` and `stored` are the instructions and the bytes that follow for each value."""

    threads: int
    crowd: int
    rows: int
    columns: int
    lanes: int
    effort: float
    stored: int

    @property
    def pixels(self) -> int:
        return self.rows * self.columns

    @property
    def warps(self) -> int:
        return self.threads // 32


class Share(NamedTuple):
    """`sizes` are the constants of the step's template. `spare` is the shared memory that it needs while it runs."""

    sizes: Mapping[str, int]
    work: Work
    registers: int = 40
    spare: int = 0


def _best(tile: Tile, options: Iterable[Share]) -> Share:
    def cost(share: Share) -> float:
        parts = [amount * each for amount, each in zip(share.work, NANOSECONDS, strict=True)]
        return sum(parts[:WAITED]) + tile.crowd * sum(parts[WAITED:])

    best = min(options, key=cost)
    return best._replace(work=best.work._replace(stored=tile.pixels * tile.lanes * tile.stored))


def _spread(tile: Tile, items: int, instructions: float, banked: float, **more: float) -> Work:
    """The work of so many items, each for one thread."""
    warps = pieces(items, 32)
    serial = pieces(items, tile.threads) * instructions
    return Work(1, serial=serial, issued=warps * instructions, banked=warps * banked)._replace(**more)


@functools.cache
def load(tile: Tile, fetched: float, copies: bool, only_copies: bool, planar: bool) -> Share:
    groups = tile.pixels * tile.lanes // 8
    teams = min(max(tile.threads * 8 // (tile.columns * tile.lanes), 1), tile.rows)
    copy = _spread(tile, groups // tile.rows * teams, 25 + 9 * pieces(tile.rows, teams), 4 * tile.rows / teams)
    copy = copy._replace(steps=0, fetched=16 * groups) if copies else Work()
    if only_copies:
        return Share({}, copy)
    options = []
    if tile.pixels == 1:  # more threads share a vector, whose sums take four times the bytes of its values
        trips, effort = pieces(4 * groups, tile.threads) * bool(fetched), 20 + 2 * tile.effort
        work = _spread(tile, 4 * groups, effort, 2, trips=trips, fetched=8 * groups * fetched)
        options.append(Share({"L": 2, "U": 1, "PLANAR": planar}, Work(*map(sum, zip(work, copy, strict=True)))))
    for together in (1, 2, 4):
        if together == 1 or (together // 2 * tile.threads < groups and together * fetched <= 8):
            trips = pieces(groups, tile.threads * together) * bool(fetched)
            work = _spread(tile, groups, 30 + 8 * tile.effort, 8, trips=trips, fetched=8 * groups * fetched)
            total = Work(*map(sum, zip(work, copy, strict=True)))
            options.append(Share({"L": 8, "U": together, "PLANAR": planar}, total, 40 + 10 * together))
    return _best(tile, options)


@functools.cache
def dense(tile: Tile, window: forms.Window, groups: int, block: int, staged: bool) -> Share:
    steps, chunks = pieces(groups * math.prod(window.sizes), 2), pieces(tile.lanes, 16)
    conflicts = math.gcd(window.strides[1], 8)
    options = []
    for high, wide in itertools.product((1, 2, 3, 4), repeat=2):
        if high * wide > 8 or 16 * (high - 1) >= tile.pixels or wide > chunks or block % (16 * wide):
            continue
        tiles = pieces(tile.pixels, 16 * high) * pieces(chunks, wide)
        for parts in range(1, max(tile.warps // tiles, 1) + 1):
            own = steps // parts
            if steps % parts or (parts > 1 and (own < 2 or high * wide > 4)):
                continue
            ahead = min(own, 1 if staged else 8 // wide if high * wide <= 4 else 4 // wide + (wide > 2))
            each = high + wide + 2 * high * wide + 2
            ending = 2 * high * (10 + wide * (6 + 4 * tile.effort)) / parts + (parts > 1) * 10 * high * wide
            instructions, turns = 20 + 10 * high + own * each + ending, pieces(tiles * parts, tile.warps)
            weights = 512 * steps * chunks
            work = Work(
                steps=1 + (parts > 1),
                trips=0 if staged else turns * pieces(own, ahead),
                serial=turns * (instructions + own * 6),
                issued=tiles * parts * instructions,
                banked=tiles * (steps * 4 * (high * conflicts + wide) + high * wide * (8 + 16 * parts * (parts > 1))),
                products=tiles * steps * 2 * high * wide,
                fetched=0 if staged else weights * min(pieces(tile.pixels, 16 * high), turns),
                staged=weights * staged,
            )
            unrolled = min(own, ahead * max(pieces(24 // (high * wide + 2), ahead), 1))
            sizes = {"MW": high, "NW": wide, "KS": parts, "AHEAD": ahead, "ROUND": own if own == ahead else unrolled}
            registers = 32 + 8 * high * wide + 4 * ahead * wide + 6 * high
            options.append(Share(sizes, work, registers, (parts > 1) * tiles * parts * high * wide * 1024))
    return _best(tile, options)


@functools.cache
def piped(tile: Tile, depth: int, conflicts: int, fed: bool, ring: int) -> Share:
    """Raises `Unfit` if the groups of warps cannot hold the tile's pixels at once, or the ring is too small."""
    groups, panels, options = tile.threads // 128, pieces(depth, 64), []
    for down, wide in itertools.product((1, 2, 4), (1, 2, 3, 4, 6, 8)):
        high, outputs = pieces(tile.pixels, 64 * down), groups // down * wide * 32
        registers = 36 + 16 * high * wide + 32 * high
        if down > groups or high > 2 or registers > (128 if groups > 2 else 240):
            continue
        passes, copied = pieces(tile.lanes, outputs), 128 * (outputs + fed * tile.pixels)
        slot = rounded(copied + fed * 16 * tile.pixels, 128)
        if (slots := min(ring // slot, max(passes * panels + 1, 3), 10)) < 3:
            continue
        banked = groups * high * (32 * wide + 64 * conflicts) + copied / 128
        cycles = max(groups * high * wide * 64, banked, (copied - 128 * max(outputs - tile.lanes, 0)) / 35)
        ending = 40 + 2 * high * wide * (14 + 8 * tile.effort)
        work = Work(
            steps=1 + passes,
            trips=3 + passes * panels * max(1100 / (slots - 2) - cycles, 150 - cycles, 0) / 230,
            serial=passes * ending,
            issued=passes * ending * tile.warps,
            piped=passes * panels * cycles,
        )
        sizes = {"MW": high, "NW": wide, "DOWN": down, "SLOTS": slots, "FED": int(fed), "L": 8}
        options.append(Share(sizes, work, registers, slots * slot))
    if not options:
        raise Unfit("the tile is too large for a pipeline")
    return _best(tile, options)


@functools.cache
def depthwise(tile: Tile, window: forms.Window, width: int, pitch: int, in_float: bool) -> Share:
    (kh, kw), (sh, sw), (dh, dw) = window.sizes, window.strides, window.dilations
    options = []
    for lanes, high, wide in itertools.product((8, 4, 2), (1, 2, 3, 4), (1, 2, 3, 4, 5)):
        line = min((wide - 1) * sw + (kw - 1) * dw + 1, wide * kw)
        words = lanes if in_float else lanes // 2
        registers = (high * wide + line + min(high, kh) * kw) * words
        too_large = registers > 88 or high * wide * kh * kw * words > 800
        if high > tile.rows or wide > tile.columns or (too_large and (lanes, high, wide) != (2, 1, 1)):
            continue
        across = pieces(tile.columns, wide)
        reads = min((high - 1) * sh + (kh - 1) * dh + 1, high * kh) * line
        ending = high * wide * (8 + lanes * (tile.effort + 1.5 - in_float))
        instructions = 25 + reads * (1 + lanes * in_float) + kh * kw * (1 + high * wide * words) + ending
        cycles = _cycles(lanes, tile.lanes // lanes, across, wide * sw * pitch % 64, high * sh * width * pitch % 64)
        banked = reads * cycles + kh * kw * words + 3 * high * wide * lanes / 2
        work = _spread(tile, pieces(tile.rows, high) * across * tile.lanes // lanes, instructions, banked)
        options.append(Share({"L": lanes, "RY": high, "RX": wide}, work, 30 + registers))
    return _best(tile, options)


@functools.cache
def _cycles(lanes: int, columns: int, across: int, right: int, down: int) -> int:
    """Those that a warp's read takes, where threads go by lanes, then `right` and then `down`."""
    together = 64 // lanes
    if columns >= together:
        return lanes // 2
    patches = (divmod(patch, across) for patch in range(pieces(together, columns)))
    banks = Counter((y * down + x * right + c * lanes) % 64 for y, x in patches for c in range(columns))
    return lanes // 2 * max(banks.values())


@functools.cache
def average(tile: Tile, taps: int) -> Share:
    def share(lanes: int) -> Share:
        instructions = 30 + taps * (1 + 2 * lanes) + lanes * tile.effort
        return Share({"L": lanes}, _spread(tile, tile.pixels * tile.lanes // lanes, instructions, taps * lanes / 2))

    return _best(tile, map(share, (8, 4, 2)))


@functools.cache
def total(tile: Tile) -> Share:
    def share(team: int) -> Share:
        reads = pieces(tile.pixels, team)
        instructions = 25 + 14 * reads + 16 * math.log2(team) + 15 * pieces(4, team)
        return Share({"TEAM": team}, _spread(tile, tile.lanes // 4 * team, instructions, 2 * reads))

    best = _best(tile, map(share, (1, 2, 4, 8, 16, 32)))
    return best._replace(work=best.work._replace(stored=32 * tile.lanes))


@functools.cache
def across(tile: Tile, kind: str, count: int, scattered: bool) -> Share:
    """A `scattered` row of the user's is not aligned, so neighbouring threads must write neighbouring numbers."""
    folds, lanes = 1 if kind in ("sum", "max") else 2, 1 if scattered and count > 32 else 4

    def share(team: int) -> Share:
        reads = pieces(count, 8 * team)
        ending = pieces(tile.lanes, lanes * team) * (8 + lanes * (tile.effort + 4))
        instructions = 25 + folds * (reads * 30 + 10 * math.log2(team)) + ending
        work = _spread(tile, tile.pixels * team, instructions, 4 * (folds + 1) * reads)
        blockwide = team > 32
        sizes = {"TEAM": team, "L": lanes}
        return Share(sizes, work._replace(steps=1 + 4 * blockwide * tile.pixels), spare=64 * blockwide)

    return _best(tile, map(share, (1, 2, 4, 8, 16, 32, tile.threads)))


@functools.cache
def attention(tile: Tile, width: int, keys: int) -> Share:
    """`keys` is 0 where their number varies."""
    parts, items = width // 16, tile.lanes // width * pieces(tile.columns, 16)
    run = min(max(4 // parts, 1), pieces(keys or 48, 16))
    rounds, turns = pieces(keys or 48, 16 * run), pieces(items, tile.warps)
    instructions = 60 + parts * 8 * tile.effort + rounds * (40 + run * (70 + 40 * parts))
    each = rounds * run * parts * 1024
    direct = Work(1, 2 * turns * rounds, turns * instructions, items * instructions, fetched=3 * items * each)
    options = [Share({"RUN": run, "KEYS": 0}, direct, 100)]
    row_bytes = 4 * (tile.lanes // 16 | 1) * 16
    if turns == 1 and (held := min(rounds if keys else 128 // (16 * run), _KEY_BYTES // (row_bytes * 16 * run))):
        fills = pieces(rounds, held)
        staged = direct._replace(steps=1 + fills, trips=3 * fills, fetched=each * tile.lanes // width)
        staged = staged._replace(banked=items * each / 128)
        options.append(Share({"RUN": run, "KEYS": held * 16 * run}, staged, 100, held * 16 * run * row_bytes))
    return _best(tile, options)
