"""A graph or a region under construction, whose ops are inferred as they are added."""

from collections.abc import Sequence
from dataclasses import replace

from trtx._ir.graph import UNTYPED, Graph, Op, Region, needed_ops, noted, renamed
from trtx._ir.reference import OpError
from trtx._ir.sizes import Dim
from trtx._ir.types import Array
from trtx._ir.value import Value
from trtx._passes.context import Context
from trtx._passes.infer import Inference
from trtx._passes.measuring import Measurer
from trtx._passes.narrowing import Narrowing, mapped


class Scope:
    """No two tensors of a graph and its regions have the same name.

    Attributes:
        values: Of its own tensors, and of the outer ones that it has seen.
        hoists: Whether it is a loop's body, so that an op which reads none of its own tensors runs before the loop.
        known: The conditions of the branches that it lies in.
        not_one: The sizes that are known not to be 1, though their bounds allow it.
    """

    def __init__(
        self,
        context: Context,
        parent: "Scope | None" = None,
        narrowing: Narrowing | None = None,
        *,
        hoists: bool = False,
    ) -> None:
        self._context, self.parent, self._narrowing, self.hoists = context, parent, narrowing, hoists
        self.ops: list[Op] = []
        self.values: dict[str, Value] = {}
        self.weights: dict[str, Array] = {}
        self.known: dict[str, bool] = dict(parent.known) if parent else {}
        self.not_one: set[Dim] = set(parent.not_one) if parent else set()
        self._own: set[str] = set()
        self._seen: set[str] = set()
        self._constants: set[str] = set()
        self._measurer = Measurer(self, context)

    def declare(self, name: str, value: Value | None) -> None:
        """An input, a parameter, or a result of a loop or a branch."""
        self._own.add(name)
        if value:
            self.values[name] = value

    def add_weight(self, name: str, array: Array) -> None:
        self.weights[name], self.values[name] = array, Value.of(array)
        self._constants.add(name)
        self._seen.add(name)

    def value(self, name: str) -> Value | None:
        """From now on the tensor can be read here."""
        if self.parent and name not in self._seen and name not in self._own and name not in self.values:
            self._seen.add(name)
            self._take_over(name, self.parent)
        return self.values.get(name)

    def add(self, op: Op, *, stays: bool = False, host_reason: str = "") -> None:
        """Unless it `stays`, an op that reads only constants is computed. With a `host_reason` it is not inferred."""
        if self.parent and self.hoists and self._own.isdisjoint(op.reads):
            self.parent.add(op, host_reason=host_reason)
            return
        for name in op.reads:
            self.value(name)
        if not host_reason:
            inference = Inference(op, self.values, self._context)
            folds = not stays and op.type not in self._context.settings.disable_ops
            try:
                if folds and self._constants.issuperset(op.reads):
                    self._constants.update(results := inference.constants())
                else:
                    results = inference.results()
            except OpError as error:
                if not self._is_conditional():
                    raise
                host_reason = f"it lies in a branch, and would fail at some shapes if that were taken: {error}"
            else:
                if inference.sized_by and all(map(self._measurer.can_measure, inference.sized_by)):
                    self.add(renamed(op, {name: self._measured(name, op) for name in inference.sized_by}), stays=stays)
                    return
                self.values.update(results)
        no_layers, no_kernel = (host_reason, host_reason) if host_reason else (inference.no_layers, inference.no_kernel)
        self.ops.append(noted(op, no_layers=no_layers, no_kernel=no_kernel))
        self._own.update(op.writes)

    def outside(self, name: str) -> Value | None:
        """What is known of one of a region's results once the region has ended."""
        if not (value := self.value(name)):
            return None
        value = Value(value.dtype, value.shape, layout=value.layout)
        return mapped(value, self._narrowing.outer) if self._narrowing else value

    def region(self, parameters: Sequence[str], results: Sequence[str]) -> Region:
        for name in results:
            self.value(name)
        ops = needed_ops(self.ops, results)
        written = {name for op in ops for name in op.writes}
        used = [name for name in dict.fromkeys([*(n for op in ops for n in op.reads), *results]) if name not in written]
        captures = tuple(name for name in used if name not in self.weights and name not in parameters)
        inputs = {name: self.values[name].type if name in self.values else UNTYPED for name in (*parameters, *captures)}
        weights = {name: self.weights[name] for name in used if name in self.weights}
        return Region(Graph(inputs, ops, results, weights, self.values), captures, tuple(results))

    def _is_conditional(self) -> bool:
        return self.parent is not None and (not self.hoists or self.parent._is_conditional())

    def _measured(self, name: str, reader: Op) -> str:
        if self.parent and self.hoists and name not in self._own:
            self.parent.value(name)
            return self.parent._measured(name, reader)
        return self._measurer.measured(name, reader)

    def _take_over(self, name: str, parent: "Scope") -> None:
        """A region holds its own constants, and repeats the arithmetic on sizes that it needs, as an engine does."""
        if not (value := parent.value(name)):
            return
        if value.constant is not None:
            self.add_weight(name, value.constant)
            return
        names = [name]
        if value.elements is not None:
            writer = next(op for op in reversed(parent.ops) if name in op.writes)
            for source in writer.reads:
                self.value(source)
            self.ops.append(writer)
            names = [one for one in writer.writes if one in parent.values]
        for one in names:
            value = replace(parent.values[one], guarded=False)
            self.values[one] = mapped(value, self._narrowing.inner) if self._narrowing else value
