"""Launches the kernel that moves a loop's state, and that tells a conditional node what to do."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trtx.ext import FusedLaunch
from trtx.tooling import UnexpectedShape, show_shape
from trtx_cuda.modules import ONE_TURN, Launches, Modules
from trtx_cuda.streams import Stream

SOURCE = Path(__file__).with_suffix(".cu").read_text()
MOST_MOVES = 24
_THREADS, _MOST_BLOCKS = 512, 1024
_UNITS_OF_ONE_BLOCK = 8 * _THREADS


class Move(NamedTuple):
    """A copy. With `bounds`, the source is runs of `run_bytes`, each of which goes into a slice of an axis.

    Attributes:
        bounds: The address and the size in bytes of the slice's start, and then of its end.
        length: That of the axis.
        fault: The address of a status word, and what a slice from -1 to 0 sets it to.
    """

    target: int
    source: int
    nbytes: int
    bounds: tuple[int, int, int, int] = (0, 0, 0, 0)
    run_bytes: int = 0
    length: int = 0
    fault: tuple[int, int] = (0, 0)

    @property
    def unit(self) -> int:
        return next(unit for unit in (16, 4, 1) if not math.gcd(*self[:3], self.run_bytes) % unit)

    def into_slice(self, shape: Sequence[int], itemsize: int, axis: int, bounds: tuple[int, int, int, int]) -> "Move":
        """With a target of this shape, of which the source is one row."""
        run_bytes = math.prod(shape[axis + 1 :]) * itemsize
        if self.nbytes != math.prod(shape[:axis]) * run_bytes:
            raise UnexpectedShape(f"A row of {self.nbytes} bytes does not fit a tensor of shape {show_shape(shape)}.")
        return self._replace(bounds=bounds, run_bytes=run_bytes, length=shape[axis])

    def words(self, *, waits: bool) -> list[int]:
        unit = self.unit
        head = [self.target, self.source, unit, self.nbytes // unit, waits]
        return [*head, *self.bounds, self.run_bytes // unit, self.length, *self.fault]


class Decision(NamedTuple):
    """The first fields of a `Plan` in trtx_plan.cuh."""

    handle: int = 0
    condition: int = 0
    turns: int = 0
    most_turns: int = 0
    stop: int = 0
    status: int = 0
    words: int = 0
    word_count: int = 0


NO_DECISION = Decision()
_Batch = Sequence[tuple[Move, bool]]
"""Each move, and whether it waits for those before it."""


def enqueue_moves(
    modules: Modules,
    stream: Stream,
    groups: Sequence[Sequence[Move]],
    decision: Decision = NO_DECISION,
    *,
    behind_fused: bool = False,
) -> None:
    """Each group waits for the one before, and the decision for all but the last. Small ones share a launch."""
    groups = [kept for group in groups if (kept := [move for move in group if move.nbytes])]
    batches = [_in_order(groups)]
    if not _fits_one_block(batches[0]):
        parts = (group[start : start + MOST_MOVES] for group in groups for start in range(0, len(group), MOST_MOVES))
        batches = [[(move, False) for move in part] for part in parts]
    launches = [_launch(batch, decision if batch is batches[-1] else NO_DECISION) for batch in batches]
    if groups or decision.handle:
        Launches(modules, launches).enqueue(stream, range(len(launches)), behind_fused=behind_fused)


def plan_for_one_block(groups: Sequence[Sequence[Move]], decision: Decision) -> np.void | None:
    """None if that would be too much for one block."""
    batch = _in_order(groups)
    return _plan(batch, decision) if _fits_one_block(batch) else None


def _in_order(groups: Sequence[Sequence[Move]]) -> _Batch:
    return [
        (move, any(groups[:number]) and not at) for number, group in enumerate(groups) for at, move in enumerate(group)
    ]


def _fits_one_block(batch: _Batch) -> bool:
    return len(batch) <= MOST_MOVES and _units(batch) <= _UNITS_OF_ONE_BLOCK


def _units(batch: _Batch) -> int:
    return sum(move.nbytes // move.unit for move, _ in batch)


def _plan(batch: _Batch, decision: Decision) -> np.void:
    words = [*decision, len(batch), *(word for move, waits in batch for word in move.words(waits=waits))]
    return np.void(np.array(words, np.uint64).tobytes().ljust(ONE_TURN.itemsize, b"\0"))


def _launch(batch: _Batch, decision: Decision) -> FusedLaunch:
    blocks = 1 if (units := _units(batch)) <= _UNITS_OF_ONE_BLOCK else min(units // _THREADS, _MOST_BLOCKS)
    return FusedLaunch(SOURCE, (blocks, 1, 1), _THREADS, 0, [_plan(batch, decision)])
