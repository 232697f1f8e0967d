"""How large an op's results can be, from its weights and its traits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trtx._ir.catalog import Catalog
from trtx._ir.graph import CAST, Graph, Op
from trtx._ir.traits import Affine, Fills, Filter, Magnitude, Moves, Peak, ScaleAndShift, Weighted
from trtx._ir.types import Array, is_float, largest

HALF_MAX = float(np.finfo(np.float16).max)


class Magnitudes:
    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        self._values, self._catalog = graph.values, catalog

    def after(self, op: Op, peak: Callable[[str], float]) -> dict[str, float]:
        """What each result does not exceed, nor any partial sum of it, given the `peak` of each variable input.

        A result for which the op has no rule is left out.
        """

        def magnitude(name: str) -> Magnitude:
            type_ = self._values[name].type
            one = Magnitude(peak(name) if type_.value is None else largest(type_.value))
            one.type = type_
            return one

        found = self._by_traits(op, magnitude) if all(name in self._values for name in op.reads) else None
        if isinstance(found, tuple):
            by_slot = zip(self._catalog.converters[op.type].outputs, found, strict=True)
            peaks = {name: one for slot, one in by_slot for name in op.outputs.get(slot, ())}
        else:
            peaks = {} if found is None else dict.fromkeys(op.writes, found)
        # NaN comes from zero times no bound, and proves nothing.
        return {name: math.inf if math.isnan(one) else float(one) for name, one in peaks.items()}

    def ask(self, op: Op, rule: Callable[..., Any]) -> Any:
        """Call a trait's function on the types of an op's inputs. Gives None if one of them is not known."""
        known = all(name in self._values for name in op.reads)
        return self._catalog.ask(op, rule, lambda name: self._values[name].type) if known else None

    def filter(self, op: Op) -> Filter | None:
        weighted = self._catalog.trait(op, Weighted)
        found: Filter | None = self.ask(op, weighted.read) if weighted else None
        return found

    def affine(self, op: Op) -> ScaleAndShift | None:
        affine = self._catalog.trait(op, Affine)
        found: ScaleAndShift | None = self.ask(op, affine.read) if affine else None
        return found

    def fillers(self, op: Op) -> Array | None:
        """What its results hold besides copies of its inputs' elements. None if it does more than copy and fill."""
        if op.type == CAST or self._catalog.trait(op, Moves):
            return np.zeros(0)
        fills = self._catalog.trait(op, Fills)
        numbers = self.ask(op, fills.numbers) if fills else None
        return None if numbers is None else np.asarray(numbers, np.float64)

    def _by_traits(self, op: Op, magnitude: Callable[[str], Magnitude]) -> Any:
        if (fillers := self.fillers(op)) is not None:
            copied = (name for name in self._catalog.elements_read(op) if is_float(self._values[name].dtype))
            return max([largest(fillers), *map(magnitude, copied)])
        if filter := self.filter(op):
            bias = 0.0 if filter.bias is None else largest(filter.bias)
            return filter.gain * magnitude(op.inputs[filter.source][0]) + bias
        if form := self.affine(op):
            return largest(form.scale) * magnitude(op.inputs[form.source][0]) + largest(form.shift)
        peak = self._catalog.trait(op, Peak)
        return self._catalog.ask(op, peak.rule, magnitude) if peak else None
