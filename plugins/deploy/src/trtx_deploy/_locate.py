"""Finds the first op, or the fewest ops together, that go wrong in a model.

Making every tensor an output would undo the rewrites and fusions that may be at fault, and comparing tensors of one
run would blame whichever op the rounding of all those before it first shows at. So the model is cut only where its
program has a boundary, and each part runs on the reference's inputs.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Sequence

from trtx import Op
from trtx.ext import Program
from trtx.tooling import all_ops
from trtx_deploy._windows import Judged, Windows

Pieces = Sequence[Sequence[Op]]

_SUSPECTS = 4
_FOLLOWING = 3
"""Pieces that follow a suspect when it is confirmed: as many as TensorRT is likely to fuse with it."""


def locate(windows: Windows, program: Program, *, beyond_rounding: bool, overflows: bool = False) -> Judged | None:
    """`beyond_rounding` says that the whole model is further off than rounding explains.

    `overflows` says that it overflows though all its values fit. The ops after the wrong one may then hide its error.
    """
    pieces = _pieces(windows.graph.ops, program)
    found = _wrong_piece(windows, pieces, overflows=overflows)
    if found is None and beyond_rounding:
        found = _narrowed(windows, pieces, windows.graph.outputs)
    found = found and _fewest_ops(windows, found)
    holders = (op for op in found.job.graph.ops if op.regions and op in windows.graph.ops) if found else ()
    for inner, inner_program in (part for op in holders for part in windows.inside(op)):
        if within := locate(inner, inner_program, beyond_rounding=False, overflows=overflows):
            return within
    return found


def _pieces(ops: Sequence[Op], program: Program) -> Pieces:
    """The ops in order, cut wherever no rewrite has merged one before the cut with one after it."""
    position = {str(inner): index for index, op in enumerate(ops) for inner in all_ops([op])}
    merged = [labels for step in program.engines for labels in step.layers.values()]
    merged += [step.ops for step in (*program.kernels, *program.fallbacks)]
    reach: dict[int, int] = {}
    for labels in filter(None, merged):
        places = [position[label] for label in labels]
        reach[min(places)] = max(reach.get(min(places), 0), *places)
    running = {label for step in program.all_steps() for label in step.ops}
    pieces: list[list[Op]] = [[]]
    furthest = 0
    for index, op in enumerate(ops):
        pieces[-1].append(op)
        furthest = max(furthest, reach.get(index, 0))
        if furthest <= index and str(op) in running:
            pieces.append([])
    return list(filter(None, pieces))


def _joined(pieces: Pieces) -> list[Op]:
    return list(itertools.chain.from_iterable(pieces))


def _wrong_piece(windows: Windows, pieces: Pieces, *, overflows: bool) -> Judged | None:
    """The first piece that is wrong by itself, and also among its neighbours. One build tries them all."""
    apart = windows.judge_apart(pieces)
    place = {name: index for index, piece in enumerate(pieces) for op in piece for name in op.writes}
    # One that is barely beyond rounding, like a fast approximation, is less likely the cause than a later gross one.
    suspects = sorted(apart.wrong, key=lambda name: apart.deviations[name].error < 10 * apart.deviations[name].bound)
    for name in suspects[:_SUSPECTS]:
        matters = (overflows and apart.deviations[name].error == math.inf) or _carries_on(windows, pieces, place[name])
        if matters and (alone := windows.judge(pieces[place[name]], [name])).wrong:
            return alone
    return None


def _carries_on(windows: Windows, pieces: Pieces, index: int) -> bool:
    """Whether a piece's error is there without the cuts, which narrow values that the model may keep wide."""
    end = index + 1 + _FOLLOWING
    following = _joined(pieces[index:end])
    local = windows.judge(following, windows.ends(following)).deviations
    # Less evidence than for a verdict: the pieces that follow add rounding of their own.
    moved = [name for name, deviation in local.items() if deviation.error > 3 * deviation.rounding]
    whole = windows.judge(_joined(pieces[:end]), moved).deviations
    return any(2 * deviation.error >= local[name].error for name, deviation in whole.items())


def _narrowed(windows: Windows, pieces: Pieces, outputs: Sequence[str]) -> Judged:
    """Bisects pieces that are wrong at `outputs`, for the first end and then the last start that still are."""

    def prefix(count: int) -> Judged:
        ops = _joined(pieces[:count])
        return windows.judge(ops, windows.ends(ops) if count < len(pieces) else outputs)

    count = 1 + bisect_left(range(1, len(pieces)), True, key=lambda count: bool(prefix(count).wrong))
    ends = prefix(count).wrong[-1:]
    if not windows.judge(_joined(pieces[:count]), ends).wrong:
        ends = list(prefix(count).job.graph.outputs)
    needed = set(windows.ancestors(_joined(pieces[:count]), ends))
    kept = [piece for piece in pieces[:count] if not needed.isdisjoint(piece)]
    start = bisect_left(range(1, len(kept)), True, key=lambda at: not windows.judge(_joined(kept[at:]), ends).wrong)
    return windows.judge(_joined(kept[start:]), ends)


def _fewest_ops(windows: Windows, found: Judged) -> Judged | None:
    if not found.wrong:
        return None
    singles = [[op] for op in found.job.graph.ops if windows.constants.isdisjoint(op.writes)]
    if len(singles) < 2:
        return found
    for name in windows.judge_apart(singles, sizes=True).wrong[:1]:
        if (alone := windows.judge([op for (op,) in singles if name in op.writes], [name])).wrong:
            return alone
    narrowed = _narrowed(windows, singles, found.job.graph.outputs)
    return narrowed if narrowed.wrong else found
