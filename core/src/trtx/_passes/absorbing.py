"""Where a negative infinity is as good as the number that it stands for: in front of a softmax or a relu."""

from collections.abc import Collection, Mapping

from trtx._ir.catalog import Catalog
from trtx._ir.graph import Graph, Op
from trtx._ir.traits import Competes, Rectifies
from trtx._ir.types import FLOAT16
from trtx._passes.carrying import Carriers

_SMALLEST_SHARE = 2.0**-8  # of a number beyond fp16's range, so much is still very low to a softmax


class Absorbers:
    """`readers` has the ops that read each tensor's elements.

    Attributes:
        masked: The tensors that may hold a mask from the caller, whose negative infinities are no fault.
    """

    def __init__(
        self, graph: Graph, catalog: Catalog, carriers: Carriers, readers: Mapping[str, Collection[Op]]
    ) -> None:
        self._catalog, self._carriers, self._readers, self._outputs = catalog, carriers, readers, set(graph.outputs)
        self._softmaxes: dict[str, tuple[Op, ...]] = {}
        self._shares: dict[Op, float] = {}
        """How much of a large input of an op is left when it reaches a softmax."""
        for name in (*(name for op in reversed(graph.ops) for name in op.writes), *graph.inputs):
            found = [self._softmaxes_behind(op) for op in readers.get(name, ()) if name not in self._outputs]
            if found and all(found):
                self._softmaxes[name] = tuple(dict.fromkeys(op for ops in found for op in ops))
        self.masked = self._softmaxes.keys() & graph.inputs
        for op in graph.ops:
            if op.notes.site != "layers" or not self.masked.isdisjoint(catalog.elements_read(op)):
                self.masked.update(name for name in op.writes if name in self._softmaxes)

    def of(self, name: str, writer: Op) -> tuple[Op, ...]:
        """The ops that absorb all of a tensor's negative infinities, and show its other overflows. Or none."""
        if name in self._softmaxes:  # sums that large mean nothing to a softmax, so their sign does not matter
            return self._softmaxes[name]
        op = self._only_reader(name)
        # A relu's sum stays negative only if one term from fp16 is added.
        if op and op.notes.dtype == FLOAT16 and self._carriers.only_shifts(op):
            op = self._only_reader(op.writes[0])
        if not op or not self._catalog.trait(op, Rectifies):
            return ()
        return (op,) if self._carriers.only_shifts(writer) or self._carriers.overflows_both_ways(writer) else ()

    def _softmaxes_behind(self, op: Op) -> tuple[Op, ...]:
        """Those in which all its results end, perhaps after copies, shifts and modest scales."""
        results = list(filter(self._is_needed, op.writes))
        if op.notes.site != "layers" or not results:
            return ()
        if self._catalog.trait(op, Competes):
            self._shares[op] = 1.0
            return (op,)
        if not all(name in self._softmaxes for name in results):
            return ()
        later = min(self._shares[reader] for name in results for reader in self._readers[name])
        self._shares[op] = later * self._carriers.share_kept(op)
        found = tuple(softmax for name in results for softmax in self._softmaxes[name])
        return found if self._shares[op] >= _SMALLEST_SHARE else ()

    def _only_reader(self, name: str) -> Op | None:
        if name in self._outputs or len(self._readers.get(name, ())) != 1:
            return None
        (op,) = self._readers[name]
        return op if op.notes.site == "layers" and self._is_needed(op.writes[0]) else None

    def _is_needed(self, name: str) -> bool:
        return name in self._outputs or bool(self._readers.get(name))
