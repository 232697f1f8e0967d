"""Loops and branches as nodes of a CUDA graph, which need nothing from the host.

That takes bodies that are one stage each, and results whose shapes do not depend on the turn or the side.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from trtx import TrtxError
from trtx.ext import Body, BranchStep, Check, LoopStep, Status, check_turns
from trtx.tooling import limit
from trtx_cuda import conditional
from trtx_cuda.engine import Engine, Shapes
from trtx_cuda.fused import BoundFused
from trtx_cuda.loaded import Loaded
from trtx_cuda.memory import ALIGNMENT, Block, aligned, as_scratch, scratch_room
from trtx_cuda.moves import Decision, Move, enqueue_moves, plan_for_one_block
from trtx_cuda.report import FIRST_WORD
from trtx_cuda.streams import Stream

if TYPE_CHECKING:
    from trtx_cuda.lane import Lane
    from trtx_cuda.stage import Stage

Addresses = Mapping[str, int]
K = TypeVar("K")


class ControlRunner:
    """A loop or a branch of the `loaded` program, with a lane for each of its bodies."""

    def __init__(
        self, step: LoopStep | BranchStep, loaded: Loaded, lanes: Sequence["Lane"], stop: Block | None
    ) -> None:
        self.step, self.loaded, self.lanes = step, loaded, lanes
        self.stop_address = stop.address if stop else 0
        self.can_capture = bool(loaded.gpu.green_context)

    def bind(self, profile: int, shapes: Shapes) -> "BoundControl | None":
        """None if the host has to steer it at these shapes."""
        if not self.can_capture or not self.loaded.program.dtypes.keys() >= {*self.step.inputs, *self.step.outputs}:
            return None
        try:
            bound = (
                BoundLoop(self, self.step, profile, shapes)
                if isinstance(self.step, LoopStep)
                else BoundBranch(self, self.step, profile, shapes)
            )
            self.step.check(profile, bound.outputs)
        except (TrtxError, _NeedsHostError):  # a side that does not take these shapes may never be taken
            return None
        return bound


class _NeedsHostError(Exception):
    pass


class _BoundBody:
    """A body at one set of shapes. Its own tensors lie in the scratch memory of its step.

    Attributes:
        statuses: Those of its steps, under names that no other body uses.
    """

    def __init__(self, runner: ControlRunner, number: int, profile: int, shapes: Shapes) -> None:
        self.body: Body = runner.step.bodies[number]
        self._loaded, self._prefix = runner.lanes[number].loaded, f"{runner.step.outputs[0]}/{number}/"
        given = {**self._loaded.constant_shapes, **{name: shapes[name] for name in self.body.captures}}
        given.update(zip(self.body.parameters, map(shapes.__getitem__, runner.step.operands), strict=False))
        if not (stage := runner.lanes[number].stages.whole(profile, given)):
            raise _NeedsHostError
        self.stage: Stage = stage
        self.shapes = {**given, **stage.shapes}
        self.statuses = [replace(status, name=self._prefix + status.name) for status in stage.report.statuses]
        room: dict[int, int] = {}
        for name, nbytes in stage.nbytes.items():
            room[self._loaded.slots[name]] = max(room.get(self._loaded.slots[name], 0), aligned(nbytes))
        self._offsets, self._tensor_bytes = _laid_out(room), sum(room.values())
        self.scratch_bytes = self._tensor_bytes + scratch_room(stage.scratch_bytes)

    def nbytes(self, name: str) -> int:
        return math.prod(self.shapes[name]) * self.itemsize(name)

    def itemsize(self, name: str) -> int:
        return self._loaded.program.dtypes[name].itemsize

    def addresses(self, outer: Addresses, scratch: int) -> dict[str, int]:
        """Of all but its parameters."""
        return {
            **self._loaded.constant_addresses,
            **{name: outer[name] for name in (*self.body.captures, FIRST_WORD)},
            **{name: scratch + self._offsets[self._loaded.slots[name]] for name in self.stage.shapes},
            **{status.name: outer[self._prefix + status.name] for status in self.stage.report.statuses},
        }

    def enqueue(self, addresses: Addresses, scratch: int, stream: Stream, plan: np.void | None = None) -> bool:
        """Returns whether the last thing that it queued is a fused kernel.

        With its loop's `plan`, a body that is one kernel may take many turns. The last of them has yet to be ended.
        """
        steps = list(self.stage.steps)
        if plan is not None and len(steps) == 1 and isinstance(steps[0], BoundFused) and steps[0].takes_turns:
            steps = [steps[0].looping(plan)]
        for step in steps:
            step.enqueue(addresses, as_scratch(scratch + self._tensor_bytes), 0, stream)
        return any(isinstance(step, BoundFused) and step.labels for step in self.stage.steps[-1:])


class BoundControl:
    """A loop or a branch at one set of shapes. Its status word comes first, and then those of its bodies."""

    outputs: Shapes
    scratch_bytes: int

    def __init__(self, runner: ControlRunner, bodies: Sequence[_BoundBody], checks: tuple[Check, ...] = ()) -> None:
        self.runner, self._bodies, self._modules = runner, bodies, runner.loaded.modules
        own = Status(f"{runner.step.outputs[0]}~status", checks)
        self.statuses = [own, *(status for body in bodies for status in body.statuses)]
        self.engines: list[Engine] = [engine for body in bodies for engine in body.stage.engines]
        self.dynamic = [context for body in bodies for context in body.stage.dynamic]

    def enqueue(self, addresses: Addresses, scratch: int, count: int, stream: Stream) -> None:
        raise NotImplementedError


class BoundBranch(BoundControl):
    """If a size decides it, only that side is bound, and it needs no node."""

    def __init__(self, runner: ControlRunner, step: BranchStep, profile: int, shapes: Shapes) -> None:
        numbers = [0, 1] if step.axis is None else [int(shapes[step.operands[0]][step.axis] != 1)]
        super().__init__(runner, sides := [_BoundBody(runner, number, profile, shapes) for number in numbers])
        found = {tuple(side.shapes[name] for name in side.body.results) for side in sides}
        if len(found) > 1:
            raise _NeedsHostError
        self.outputs = dict(zip(step.outputs, found.pop(), strict=True))
        self.scratch_bytes = max(side.scratch_bytes for side in sides)

    def enqueue(self, addresses: Addresses, scratch: int, count: int, stream: Stream) -> None:
        sides = [partial(self._enqueue_side, side, addresses, scratch) for side in self._bodies]
        if len(sides) == 1:
            sides[0](stream)
            return
        handle = conditional.new_handle(stream)
        enqueue_moves(self._modules, stream, [], Decision(handle, addresses[self.runner.step.operands[0]]))
        conditional.add_branch(stream, handle, sides)

    def _enqueue_side(self, side: _BoundBody, outer: Addresses, scratch: int, stream: Stream) -> None:
        results = [(name, outer[output]) for name, output in zip(side.body.results, self.outputs, strict=True)]
        addresses = side.addresses(outer, scratch) | {name: at for name, at in results if name in side.stage.shapes}
        behind_fused = side.enqueue(addresses, scratch, stream)
        copies = [Move(at, addresses[name], side.nbytes(name)) for name, at in results if addresses[name] != at]
        enqueue_moves(self._modules, stream, [copies], behind_fused=behind_fused)


class BoundLoop(BoundControl):
    """Its state lies in its outputs from the start. One launch ends each turn."""

    def __init__(self, runner: ControlRunner, step: LoopStep, profile: int, shapes: Shapes) -> None:
        self._step, self._most_turns = step, min(limit("turns"), 1 << 62)
        self._body = body = _BoundBody(runner, 0, profile, shapes)
        checks = Check(_past_limit(self._most_turns, step.ops[0])), Check(f"The loop {step.ops[0]} was interrupted.")
        super().__init__(runner, [body], (*checks, *(Check(row.error) for row in step.rows)))
        self._faults = {row.place: number for number, row in enumerate(step.rows, len(checks) + 1) if row.error}
        self._rows, parameters = {row.place: row for row in step.rows}, body.body.parameters
        last = [parameters[place] if place in self._rows else name for place, name in enumerate(body.body.results[1:])]
        if any(body.shapes[old] != body.shapes[new] for old, new in zip(parameters, last, strict=False)):
            raise _NeedsHostError
        self.outputs = {output: body.shapes[name] for output, name in zip(step.outputs, last, strict=True)}
        # An output that is also a parameter is put aside, before the next state takes its place.
        aside = {name: aligned(body.nbytes(name)) for name in body.body.program.outputs if name in parameters}
        self._aside = {name: body.scratch_bytes + offset for name, offset in _laid_out(aside).items()}
        self._turns = body.scratch_bytes + sum(aside.values())
        self.scratch_bytes = self._turns + ALIGNMENT

    def enqueue(self, addresses: Addresses, scratch: int, count: int, stream: Stream) -> None:
        step, body, handle = self._step, self._body, conditional.new_handle(stream)
        state = {name: addresses[output] for name, output in zip(body.body.parameters, step.outputs, strict=False)}
        inner = body.addresses(addresses, scratch) | state
        words = (addresses[self.statuses[-1].name] - addresses[FIRST_WORD]) // ALIGNMENT + 1
        stop, status = self.runner.stop_address, addresses[self.statuses[0].name]
        start = Decision(handle, 0, scratch + self._turns, self._most_turns, stop, status, addresses[FIRST_WORD], words)
        first = [
            Move(state[name], addresses[operand], body.nbytes(name))
            for name, operand in zip(state, step.operands, strict=True)
        ]
        enqueue_moves(self._modules, stream, [first], start)

        aside = {name: scratch + offset for name, offset in self._aside.items()}
        saved, sources = [Move(at, inner[name], body.nbytes(name)) for name, at in aside.items()], inner | aside
        moves = [self._move(place, addresses[output], sources, status) for place, output in enumerate(step.outputs)]
        decision = start._replace(condition=sources[body.body.results[0]])
        # Outside a capture one turn is enough. A condition that is put aside cannot be read before the moves.
        is_plain = handle and body.body.results[0] not in aside
        plan = plan_for_one_block([saved, moves], decision) if is_plain else None

        def turn(stream: Stream) -> None:
            behind_fused = body.enqueue(inner, scratch, stream, plan)
            enqueue_moves(self._modules, stream, [saved, moves], decision, behind_fused=behind_fused)

        conditional.add_loop(stream, handle, turn)

    def _move(self, place: int, target: int, sources: Addresses, status: int) -> Move:
        body, name = self._body, self._body.body.results[place + 1]
        move = Move(target, sources[name], body.nbytes(name))
        if not (row := self._rows.get(place)):
            return move
        if row.error:
            move = move._replace(fault=(status, self._faults[place]))
        bounds = sources[row.start], body.itemsize(row.start), sources[row.end], body.itemsize(row.end)
        return move.into_slice(body.shapes[body.body.parameters[place]], body.itemsize(name), row.axis, bounds)


def _laid_out(sizes: Mapping[K, int]) -> dict[K, int]:
    return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))


def _past_limit(most: int, loop: str) -> str:
    try:
        check_turns(most + 1, loop)
    except TrtxError as error:
        return str(error)
    return f"The loop {loop} is past the limit on turns."
