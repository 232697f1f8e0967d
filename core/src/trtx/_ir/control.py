"""What `trtx.loop` and `trtx.branch` compute. All control flow is expanded into these two.

A loop runs its body at least once. Its inputs are the first state, and the body's parameters the current one. The
body's results are whether to go on, the next state, and further tensors. The loop gives those of its last turn.

A branch runs `then` if its one input is true or, where it has an `axis`, if its input has the size 1 along that.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.types import Array
from trtx._limits import check_limit

SIDES = ("then", "otherwise")


class Row(NamedTuple):
    """A turn changes the tensor at this place in the state only between two positions along one axis.

    The body gives what is written there in place of the whole tensor. `start` and `end` are further outputs of it,
    which are read as the bounds of a slice are in Python. With an `error`, bounds of -1 and 0 fail with that.
    """

    place: int
    axis: int
    start: str
    end: str
    error: str = ""

    def check(self, outputs: Mapping[str, Any]) -> None:
        if self.error and (np.asarray(outputs[self.start]).item(), np.asarray(outputs[self.end]).item()) == (-1, 0):
            raise TrtxError(self.error)


def check_turns(turns: int, loop: str) -> None:
    check_limit("turns", turns, f"The loop {loop}, which may never end,")


def repeat(
    label: str,
    state: Sequence[Array],
    turn: Callable[[Sequence[Array]], Mapping[str, Array]],
    results: Sequence[str],
    rows: Sequence[Row],
) -> list[Array]:
    """A loop's outputs. `turn` gives the body's outputs by name."""
    state = [np.array(one) for one in state]
    for turns in itertools.count(1):
        check_turns(turns, label)
        outputs = turn(state)
        go_on, *after = (np.array(outputs[name]) for name in results)
        for row in rows:
            row.check(outputs)
            place, axis, start, end, _ = row
            whole = state[place]
            bounds = slice(outputs[start].item(), outputs[end].item())
            whole[(slice(None),) * axis + (bounds,)] = after[place].reshape(
                *whole.shape[:axis], 1, *whole.shape[axis + 1 :]
            )
            after[place] = whole
        state = after[: len(state)]
        if not go_on.item():
            break
    return after


def takes_then(condition: Array, axis: int | None) -> bool:
    return bool(condition.item() if axis is None else condition.shape[axis] == 1)
