"""Loops and branches that the host steers, because their shapes vary. Tensors stay on the GPU all the same."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx import Array
from trtx.ext import Body, BranchStep, LoopStep, check_turns
from trtx_cuda.arrays import DeviceArray
from trtx_cuda.call import Call
from trtx_cuda.control import ControlRunner
from trtx_cuda.moves import Move, enqueue_moves

if TYPE_CHECKING:
    from trtx_cuda.lane import Lane

Tensor = DeviceArray | Array


def steer(runner: ControlRunner, call: Call) -> None:
    """Each turn, or the side that is taken, is a call of its own. All earlier work must have ended."""
    step, gpu = runner.step, runner.loaded.gpu
    given: dict[str, Tensor] = {
        name: DeviceArray(gpu, call.addresses[name], call.shapes[name], call.dtype(name), None)
        if name in call.addresses
        else call.arrays[name]
        for name in step.inputs
    }
    results = _loop(runner, step, given, call) if isinstance(step, LoopStep) else _branch(runner, step, given, call)
    for name, result in zip(step.outputs, results, strict=True):
        call.shapes[name] = result.shape
        if isinstance(result, DeviceArray) and name in runner.loaded.program.dtypes:
            call.addresses[name], call.owners[step, name] = result.address, result
        else:
            call.arrays[name] = np.asarray(result)
    call.waits = call.has_counts = True
    step.check(call.profile, call.shapes)


def _branch(runner: ControlRunner, step: BranchStep, given: Mapping[str, Tensor], call: Call) -> list[Tensor]:
    condition = given[step.operands[0]]
    side = int(not np.asarray(condition).item() if step.axis is None else condition.shape[step.axis] != 1)
    outputs = _run(runner.lanes[side], step.bodies[side], given, (), call)
    return [outputs[name] for name in step.bodies[side].results]


def _loop(runner: ControlRunner, step: LoopStep, given: Mapping[str, Tensor], call: Call) -> list[Tensor]:
    (lane,), (body,) = runner.lanes, step.bodies
    state = [given[name] for name in step.operands]
    written = {row.place: lane.own_copy(state[row.place]) for row in step.rows}
    for turns in itertools.count(1):
        check_turns(turns, step.ops[0])
        outputs = _run(lane, body, given, [written.get(place, one) for place, one in enumerate(state)], call)
        go_on, *after = (outputs[name] for name in body.results)
        moves = []
        for one in step.rows:
            one.check(outputs)
            place, axis, first, last, _ = one
            whole, row, start, end = written[place], after[place], outputs[first], outputs[last]
            bounds = start.address, start.dtype.itemsize, end.address, end.dtype.itemsize
            move = Move(whole.address, row.address, row.nbytes)
            moves.append(move.into_slice(whole.shape, whole.dtype.itemsize, axis, bounds))
            after[place] = whole
        enqueue_moves(runner.loaded.modules, lane.stream, [moves])
        state = after[: len(state)]
        if not np.asarray(go_on).item():
            break
    lane.stream.raw.synchronize()
    return after


def _run(lane: "Lane", body: Body, given: Mapping[str, Tensor], state: Sequence[Tensor], outer: Call) -> dict[str, Any]:
    inputs = {**{name: given[name] for name in body.captures}, **dict(zip(body.parameters, state, strict=True))}
    call = Call(lane.loaded, inputs, outer.profile, None, {})
    call.has_counts = True  # its shapes may never come again
    return lane.run(call)
