"""The op `while`, and the room that its tensor arrays need."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from trtx import Array, converter
from trtx.ext import Expands, Flow, Subgraph, check_turns
from trtx_flow import _examples
from trtx_flow._arrays import Stacked, length_of, with_room
from trtx_flow._branch import as_boolean
from trtx_flow._counting import Turns, Writes, count_turns, count_writes
from trtx_flow._integers import combined, known, sizes_of
from trtx_flow._packing import Item, Packing

_MOST_RESERVED_BYTES = 256 << 20
_FIRST_TURNS = 64
_OPTIMAL = 1


def while_reference(condition: Array, x: list[Array], *, body: Callable[..., list[Array]]) -> list[Array]:
    """The body takes the state, and gives the next condition and the next state."""
    for turn in count(1):
        if not condition.item():
            break
        check_turns(turn, "while")
        condition, *x = body(*x)
    return x


@converter("while", reference=while_reference, examples=_examples.looping, traits=[Expands()])
def while_(flow: Flow, condition: str, x: list[Item], *, body: Subgraph) -> list[Item]:
    condition = as_boolean(flow, condition)
    if flow.decided(condition) is False:
        return x
    turns = count_turns(flow, body, condition, x)
    if turns and flow.decided(condition) and known(flow, turns.most) == 1:  # as over a batch of one image
        return body(*x)[1:]
    arrays = [place for place, item in enumerate(x) if not isinstance(item, str)]
    writes = {place: found for place in arrays if (found := count_writes(body.region, place)).most}
    loop = _Loop(flow, body, writes, turns)
    return loop.packing.settled(lambda: loop.run(condition, x))


class _Loop:
    """Arrays get their room before the turns that fill it, so that no shape changes from one turn to the next."""

    def __init__(self, flow: Flow, body: Subgraph, writes: Mapping[int, Writes], turns: Turns | None) -> None:
        self._flow, self._body, self._writes, self._turns = flow, body, writes, turns
        self.packing = Packing(flow)

    def run(self, condition: str, first: Sequence[Item]) -> list[Item]:
        flow, packing, turns = self._flow, self.packing, self._turns
        state = packing.unpack(packing.pack(first))
        if not self._filling(state):
            return packing.unpack(flow.loop(condition, packing.pack(state), self._turn))
        if not turns or self._bytes(state, turns.most) > _MOST_RESERVED_BYTES:
            return packing.unpack(flow.loop(condition, packing.pack(state), self._turns_until_full))
        for place, array in self._filling(state).items():
            state[place] = with_room(flow, array, combined(flow, "mul", turns.most, self._writes[place].most))
        state = packing.unpack(flow.loop(condition, packing.pack(state), self._turn))
        for place, array in self._filling(state).items():
            before = first[place]
            if turns.exact and self._writes[place].only_appends and not isinstance(before, str):
                added = combined(flow, "mul", turns.exact, self._writes[place].most)  # a size, and not data
                state[place] = replace(array, length=combined(flow, "add", length_of(flow, before), added))
        return state

    def _turn(self, *tensors: str) -> list[str]:
        spare = {place: writes.most for place, writes in self._writes.items()}
        go_on, *state = self._body(*self.packing.unpack(tensors, spare))
        return [as_boolean(self._flow, go_on), *self.packing.pack(state)]

    def _turns_until_full(self, *tensors: str) -> list[str]:
        """Doubles the room, and runs the turns that fit. So the host takes part only once for each doubling."""
        flow, packing = self._flow, self.packing
        state = packing.unpack(tensors)
        for place, array in self._filling(state).items():
            more = combined(flow, "max", sizes_of(flow, array.rows, 0, 1), _FIRST_TURNS * self._writes[place].most)
            state[place] = with_room(flow, array, more)

        def turn(_: str, *tensors: str) -> list[str]:
            go_on, *after = self._turn(*tensors)
            fits = go_on
            for place, array in self._filling(packing.unpack(after)).items():
                needed = combined(flow, "add", array.length, self._writes[place].most)
                fits = flow.op("logical_and", fits, flow.op("less_equal", needed, sizes_of(flow, array.rows, 0, 1)))
            return [fits, go_on, *after]

        always = flow.constant(True)
        return flow.loop(always, [always, *packing.pack(state)], turn)

    def _filling(self, state: Sequence[Item]) -> dict[int, Stacked]:
        return {place: array for place in self._writes if isinstance(array := state[place], Stacked)}

    def _bytes(self, state: Sequence[Item], turns: str) -> int:
        """At the optimal shapes."""
        rows = [self._flow.value(array.rows).at(_OPTIMAL) for array in self._filling(state).values()]
        most = self._flow.value(turns).at(_OPTIMAL).value
        return int(0 if most is None else most.item()) * sum(
            math.prod(one.shape[1:]) * one.dtype.itemsize for one in rows
        )
