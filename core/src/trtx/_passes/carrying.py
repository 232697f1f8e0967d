"""What each op does with an element that is not finite: carry it on, or hide it."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trtx._ir.catalog import Catalog
from trtx._ir.graph import CAST, Graph, Op
from trtx._ir.sizes import OPT, less
from trtx._ir.traits import Carries, Competes, Fills, Moves, Operator, Pointwise, Rectifies
from trtx._ir.types import is_float
from trtx._ir.value import Value
from trtx._passes.magnitudes import Magnitudes

_MANY_OUTPUTS, _MANY_ELEMENTS = 16, 1 << 14


class Carrying(NamedTuple):
    """How an op carries on the elements of an input that are not finite.

    Attributes:
        keeps_all: Whether each reaches a result. If not, no result depends on those that do not.
        if_made_to: Whether it does so only once zero times the input is added to it.
    """

    keeps_all: bool
    if_made_to: bool = False


class Carriers:
    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        self._values, self._catalog, self._magnitudes = graph.values, catalog, Magnitudes(graph, catalog)
        self._writers = {name: op for op in graph.ops for name in op.writes}
        self._ops = graph.ops

    def carrying(self, op: Op, name: str) -> Carrying | None:
        """None if the op hides them. One that reads an infinite constant is a mask, which would raise false alarms."""
        catalog, values = self._catalog, self._values
        if op.notes.site != "layers" or self._reads_infinity(op):
            return None
        if moves := catalog.trait(op, Moves):
            return Carrying(moves.keeps_all)
        if catalog.trait(op, Fills) and self._magnitudes.fillers(op) is not None:
            return Carrying(keeps_all=False)
        if (carries := catalog.trait(op, Carries)) and self._holds(op, carries.when):
            if filter := self._magnitudes.filter(op):
                return Carrying(not filter.skips)
            enlarges = self._holds(op, carries.resamples) and _doubles(values[name], values[op.writes[0]])
            return Carrying(enlarges or self._holds(op, carries.keeps_all))
        if op.type == CAST or self._least_scale(op):
            return Carrying(keeps_all=True)
        if catalog.trait(op, Competes):
            # Only a classifier's softmax: that of attention may meet a mask, and TensorRT fuses it with its neighbours.
            writer = self._writers.get(name)
            able = writer is not None and bool(self._magnitudes.filter(writer) or self._least_scale(writer))
        else:
            ranks = [values[one].ndim for one in op.writes if one in values]
            able = bool(catalog.trait(op, Pointwise)) and ranks == [values[name].ndim]
        return Carrying(keeps_all=True, if_made_to=True) if able else None

    def keeps_positives(self, op: Op) -> bool:
        """Whether each NaN or positive infinity of an input gives one of these in a result."""
        moves = self._catalog.trait(op, Moves)
        keeps = self.only_shifts(op) or bool(self._catalog.trait(op, Rectifies)) or bool(moves and moves.keeps_all)
        return keeps and op.notes.site == "layers" and not self._reads_infinity(op)

    def only_shifts(self, op: Op) -> bool:
        return op.type == CAST or self._catalog.trait(op, Operator) == Operator("+")

    def share_kept(self, op: Op) -> float:
        """How much of a number beyond fp16's range is sure to be left, wherever it reaches a result."""
        return 1.0 if self.only_shifts(op) or self._magnitudes.fillers(op) is not None else self._least_scale(op)

    def mixes_signs(self, op: Op) -> bool:
        """Whether each input meets weights of both signs, so that an infinity gives a positive one or NaN somewhere."""
        filter = self._magnitudes.filter(op)
        if not filter or filter.skips or op.notes.site != "layers":
            return False
        return bool((filter.weights.max(1) >= 0).all() and (filter.weights.min(1) <= 0).all())

    def overflows_both_ways(self, op: Op) -> bool:
        """Whether a heavy op is so wide and large that partial sums do not overflow only downwards and by mistake.

        A dense convolution adds in fp16, so a sum may end at negative infinity though its true value is positive. That
        takes terms which add up beyond the range in both directions, and then others among so many sums end above it.
        """
        filter = self._magnitudes.filter(op)
        if not filter or filter.weights.shape[1] < _MANY_OUTPUTS or not self.mixes_signs(op):
            return False
        return math.prod(self._values[op.writes[0]].at(OPT).shape) >= _MANY_ELEMENTS

    def row_axis(self, op: Op) -> int | None:
        """The axis of a softmax, along which one element tells whether any is NaN."""
        competes = self._catalog.trait(op, Competes)
        axis: int | None = self._magnitudes.ask(op, competes.axis) if competes else None
        return axis if axis is not None and self._values[op.writes[0]].ndim else None

    def _holds(self, op: Op, fact: Any) -> bool:
        return bool(self._magnitudes.ask(op, fact) if callable(fact) else fact)

    def _least_scale(self, op: Op) -> float:
        form = self._magnitudes.affine(op)
        return float(np.abs(form.scale).min()) if form else 0.0

    def _reads_infinity(self, op: Op) -> bool:
        return not self._infinite.isdisjoint((*op.reads, *op.writes))

    @cached_property
    def _infinite(self) -> set[str]:
        """The tensors that are meant to hold numbers which are not finite: constants, fillers, and copies of them."""
        found = set()
        for name, value in self._values.items():
            if is_float(value.dtype) and (one := value.constant) is not None:
                found |= set() if np.isfinite([one.min(initial=0), one.max(initial=0)]).all() else {name}
        for op in self._ops:
            fillers = self._magnitudes.fillers(op)
            if fillers is not None and not (
                np.isfinite(fillers).all() and found.isdisjoint(self._catalog.elements_read(op))
            ):
                found.update(op.writes)
        return found


def _doubles(source: Value, result: Value) -> bool:
    """Whether each axis keeps its size or grows to twice that or more."""
    pairs = zip(source.shape, result.shape, strict=False)
    return source.ndim == result.ndim and all(new == old or less(new, 2 * old) == 0 for old, new in pairs)
