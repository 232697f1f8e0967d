"""Proves that a graph computes each sample of a batch from that sample alone, so that it may be padded or joined."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

from trtx._errors import Unsupported
from trtx._ir import forms, sizes
from trtx._ir.catalog import Catalog
from trtx._ir.graph import BRANCH, CAST, CONTROL, Graph, Op, Region, only_measures
from trtx._ir.sizes import Dim, Number, Symbolic
from trtx._ir.traits import Apart, Pointwise
from trtx._passes.magnitudes import Magnitudes

_OWN = {CAST, *CONTROL}


class Place(NamedTuple):
    """Where a tensor holds the batch: along one axis, on which each sample has as many `rows`, one after another."""

    axis: int
    rows: Dim


def may_pad(body: Graph, catalog: Catalog) -> bool:
    """Whether that is so, only the first axes of inputs and outputs vary, and it has windows, which compile slowly."""
    varying = [name for name in body.inputs if -1 in body.values[name].type.shape]
    if not varying or any(-1 in body.values[name].type.shape[1:] for name in (*body.inputs, *body.outputs)):
        return False
    try:
        samples = Samples(body, catalog, varying)
    except Unsupported:
        return False
    return samples.has_windows and not samples.may_cross and samples.places.keys() >= set(body.outputs)


class Samples:
    """Follows the batch through an inferred graph, from inputs whose first sizes vary and are equal.

    Making one raises `Unsupported` with the first op that is not proven to keep the samples apart.

    Attributes:
        places: Of each tensor that holds the batch. The others are the same for any batch, or are computed from sizes.
        may_cross: Whether an op might broadcast the batch along another axis, as `[n, t] * [n]` does at an `n` of `t`.
    """

    def __init__(self, graph: Graph, catalog: Catalog, inputs: Sequence[str]) -> None:
        first, *others = (graph.values[name].shape[0] for name in inputs)
        assert isinstance(first, Symbolic)
        self._catalog, self._batch = catalog, first
        self._tied: dict[Symbolic, Number] = {size: first for size in others if isinstance(size, Symbolic)}
        self._free: set[Symbolic] = set()
        """The symbols that are known not to depend on the batch."""
        self._counting: set[str] = set()
        """The tensors that are computed from sizes, of which the batch's may be one."""
        self.places = dict.fromkeys(inputs, Place(0, 1))
        self.has_windows = self.may_cross = False
        self._follow_all(graph)

    def _follow_all(self, graph: Graph) -> None:
        self._graph, self._magnitudes = graph, Magnitudes(graph, self._catalog)
        needed = {*graph.outputs, *(name for op in graph.ops for name in op.reads)}
        self._set_free(graph.inputs)
        for op in graph.ops:
            results = [name for name in op.writes if name in needed]
            if only_measures(op, graph):
                counting = (name for name in results if not all(map(self._is_free, graph.values[name].symbols)))
                self._counting.update(counting)
            elif not any(name in self.places or name in self._counting for name in op.reads):
                self._set_free(results)
            elif not all(name in graph.values for name in (*op.reads, *results)):
                raise _refusal(op, "has a tensor whose rank is not known")
            elif op.type in CONTROL:
                self._follow_control(op, results)
            else:
                self._follow(op, results)

    def _set_free(self, names: Iterable[str]) -> None:
        for name in self._graph.values.keys() & set(names) - self._counting:
            for axis, size in enumerate(self._shape(name)):
                if isinstance(size, Symbolic) and (name not in self.places or axis != self.places[name].axis):
                    self._free.update(set(sizes.symbols_of(size)).difference(sizes.symbols_of(self._batch)))

    def _follow(self, op: Op, results: Sequence[str]) -> None:
        apart, computes = self._catalog.trait(op, Apart), self._catalog.trait(op, forms.Computes)
        form = self._magnitudes.ask(op, computes.read) if computes else None
        if isinstance(form, forms.Reshape):
            sizing = set(op.inputs) - {form.source}
        else:
            sizing = set(apart.sizes if apart else ())
        reads = [(slot, name) for slot, names in op.inputs.items() if slot not in sizing for name in names]
        if any(name in self._counting for _, name in reads):
            raise _refusal(op, "computes with the size of the batch")
        held = [(slot, name) for slot, name in reads if name in self.places]
        sources = [name for _, name in held if name in self._catalog.elements_read(op)]
        places = {name: self._place(op, name) for name in results}
        rows = {self.places[name].rows for name in sources}
        if op.regions or len(rows) > 1:
            proven = False
        elif apart and self._along_its_axes(op, apart, held):
            proven = not sources or all(place and place.rows in rows for place in places.values())
        else:
            slots = () if op.type in _OWN else self._catalog.converters[op.type].outputs
            is_described = not slots or set(op.outputs.get(slots[0], ())).issuperset(results)
            proven = bool(sources) and is_described
            proven = proven and all(one and self._by_form(op, form, sources, name, one) for name, one in places.items())
        if not proven:
            raise _refusal(op, "is not proven to keep the samples of a batch apart")
        self.has_windows |= isinstance(form, forms.Convolution | forms.Pool)
        self.may_cross |= self._may_cross(sources)
        self.places.update({name: place for name, place in places.items() if place})

    def _may_cross(self, sources: Sequence[str]) -> bool:
        """Inference has tried the largest batch, so that would have to be the size of the other axis."""
        values = {name: self._graph.values[name] for name in sources}
        if len({(value.ndim, self.places[name].axis) for name, value in values.items()}) < 2:
            return False
        fixed = {size for value in values.values() for size in value.shape if isinstance(size, int) and size > 1}
        return any(most[self.places[name].axis] in fixed for name, one in values.items() for *_, most in one.ranges)

    def _along_its_axes(self, op: Op, apart: Apart, held: Sequence[tuple[str, str]]) -> bool:
        by_slot = self._magnitudes.ask(op, apart.axes)
        return all(
            self.places[name].axis in {axis % len(self._shape(name)) for axis in by_slot.get(slot, ())}
            for slot, name in held
        )

    def _by_form(self, op: Op, form: forms.Form | None, sources: Sequence[str], result: str, new: Place) -> bool:
        """An op that pairs the samples of a batch, or spreads them over another axis, has been refused by its shape."""
        shape, (axis, rows) = self._shape(sources[0]), self.places[sources[0]]
        filter = self._magnitudes.filter(op)

        def keeps_order(old: Sequence[Dim], at: int) -> bool:
            return math.prod(old[:at]) == math.prod(self._shape(result)[: new.axis])

        if isinstance(form, forms.Reshape):
            return keeps_order(shape, axis)
        if isinstance(form, forms.Parts) and form.axis != axis:
            length = len(form.ranges[next(names for names in op.outputs.values() if result in names).index(result)])
            return keeps_order([length if at == form.axis else size for at, size in enumerate(shape)], axis)
        if isinstance(form, forms.Transpose) and form.shape is None:
            return keeps_order([shape[at] for at in form.order], form.order.index(axis))
        if isinstance(form, forms.Transpose) and form.shape and form.shape[0] is None:
            return axis == form.order[0] == 0 and keeps_order(shape, 0)
        if new.rows != rows:
            return False
        if filter and filter.taps:
            return axis == new.axis == 0
        if isinstance(form, forms.Pool | forms.Resize):
            return axis == new.axis == 0 and tuple(sources) == op.inputs[form.source]
        if isinstance(form, forms.Softmax | forms.Normalize | forms.Join):
            return form.axis != axis
        if isinstance(form, forms.Pad):
            return form.widths[axis] == (0, 0)
        if isinstance(form, forms.Reduce):
            return axis not in form.axes
        if isinstance(form, forms.Product):
            summed = zip((form.left, form.right), (1 + form.transposed[0], 2 - form.transposed[1]), strict=True)
            return not any(self._holds_along(op.inputs[slot][0], -back) for slot, back in summed)
        is_plain = op.type == CAST or isinstance(form, forms.Formula) or self._catalog.trait(op, Pointwise)
        return bool(is_plain or self._magnitudes.affine(op) or filter)

    def _follow_control(self, op: Op, results: Sequence[str]) -> None:
        """Every sample must take the same way, whatever the others are."""
        operands = op.inputs["X"]
        given = [self._states_after(region, operands) for region in op.regions.values()]
        if op.type == BRANCH:
            test, axis = operands[0], op.attrs["axis"]
            agrees = self._is_free(self._shape(test)[axis]) if isinstance(axis, int) else self._state(test) is None
        else:
            go_on, *after = given[0]
            agrees, given = go_on is None and after[: len(operands)] == list(map(self._state, operands)), [after]
        if not agrees:
            raise _refusal(op, "takes its course from the whole batch")
        self._set_free(name for name, *states in zip(op.writes, *given, strict=True) if not any(states))
        for name, *states in zip(op.writes, *given, strict=True):
            if name in results and any(states):
                if not (place := self._place(op, name)) or any(state != place for state in states):
                    raise _refusal(op, "is not proven to keep the samples of a batch apart")
                self.places[name] = place

    def _states_after(self, region: Region, operands: Sequence[str]) -> list[Place | bool | None]:
        outer = dict(zip((*region.captures, *region.parameters), (*region.captures, *operands), strict=False))
        inner = copy(self)
        inner.places = {name: self.places[one] for name, one in outer.items() if one in self.places}
        inner._counting = {name for name, one in outer.items() if one in self._counting}
        inner._follow_all(region.graph)
        self.may_cross |= inner.may_cross
        return [inner._state(name) for name in region.results]

    def _state(self, name: str) -> Place | bool | None:
        """None for a tensor that is the same for any batch."""
        return name in self._counting or self.places.get(name)

    def _place(self, op: Op, name: str) -> Place | None:
        """Where its shape shows the batch, if it does."""
        found = [(axis, size) for axis, size in enumerate(self._shape(name)) if not self._is_free(size)]
        if not found:
            return None
        (axis, size), *more = found
        rows = sizes.floor_divide(size, self._batch)
        if more or not self._is_free(rows) or sizes.multiply(rows, self._batch) is not size:
            raise _refusal(op, "gives a result that has no equal part for each sample")
        return Place(axis, rows)

    def _holds_along(self, name: str, axis: int) -> bool:
        return name in self.places and self.places[name].axis == axis % len(self._shape(name))

    def _shape(self, name: str) -> list[Any]:
        return [self._with_one_batch(size) for size in self._graph.values[name].shape]

    def _is_free(self, number: Number) -> bool:
        number = self._with_one_batch(number)
        return not isinstance(number, Symbolic) or self._free.issuperset(sizes.symbols_of(number))

    def _with_one_batch(self, number: Number) -> Number:
        return sizes.substituted(number, self._tied, lambda symbol: symbol)


def _refusal(op: Op, words: str) -> Unsupported:
    return Unsupported(f"{next(iter(op.notes.origins), op)} {words}")
