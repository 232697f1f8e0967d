"""Goes through a loaded graph, inferring its ops and expanding those that stand for control flow."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from trtx._errors import TrtxError, Unsupported
from trtx._ir import sizes
from trtx._ir.converter import accepted
from trtx._ir.graph import OWN_OPS, Graph, Op, Region, all_ops, needed_ops, noted, renamed
from trtx._ir.random import KEY, key_step, keyed
from trtx._ir.reference import blaming, bound_parameters, missing_output
from trtx._ir.sizes import Symbolic
from trtx._ir.traits import Copies, Expands, Operator, Squeezes, Trait
from trtx._ir.types import TensorType
from trtx._ir.value import Value
from trtx._passes.context import Context
from trtx._passes.flow import Flow, Test
from trtx._passes.regions import pruned
from trtx._passes.sampling import check_size

Names = MutableMapping[str, Any]
"""For each loaded tensor the one that stands for it, or whatever else an op that expands gave for it."""
_MOST_FORKS = 4  # one inside another. Each may double the ops that follow


def infer(graph: Graph, context: Context) -> Graph:
    """Give each tensor its type and sizes, compute those that constants decide, and expand control flow."""
    graph = keyed(replace(graph, ops=needed_ops(graph.ops, graph.outputs)), context.catalog.converters)
    context.catalog.require(graph.ops)
    if graph.values or any(op.type in OWN_OPS for op in all_ops(graph.ops)):
        raise TrtxError("This graph has been through the passes already. Give the graph as it was loaded.")
    try:
        return _Walk(graph, context).finished()
    except Unsupported as declined:
        return _Walk(graph, context, unexpanded=str(declined)).finished()


@dataclass(frozen=True)
class Subgraph:
    """A region as its converter sees it. A call with its parameters adds its ops, and returns its results."""

    region: Region
    _walk: "_Walk"
    _op: Op
    _name: str
    _outer: Names

    def __call__(self, *arguments: Any) -> list[Any]:
        names = ChainMap(bound_parameters(self._op, self._name, arguments), self._outer)
        if KEY in self._op.reads:
            names[KEY] = self._walk.next_key(self._op)
        return self._added(self.region.results, names)

    def invariant(self, name: str) -> Any:
        """Add the ops of one of its tensors and return that, or None if it depends on a parameter."""
        read = {name, *(one for op in needed_ops(self.region.graph.ops, [name]) for one in op.reads)}
        return (
            self._added([name], ChainMap({}, self._outer))[0]
            if read.isdisjoint((KEY, *self.region.parameters))
            else None
        )

    def _added(self, results: Sequence[str], names: Names) -> list[Any]:
        names.update({name: self._walk.flow.constant(array) for name, array in self.region.graph.weights.items()})
        self._walk.run(needed_ops(self.region.graph.ops, results), names, results)
        return [names[name] for name in results]


class _Undecided(Exception):
    """The rank of a result depends on this test."""

    def __init__(self, test: Test) -> None:
        self.test = test


class _Walk:
    """If ops are left `unexpanded`, for that reason, they run on the host."""

    def __init__(self, graph: Graph, context: Context, unexpanded: str = "") -> None:
        self._graph, self._context, self._catalog, self._unexpanded = graph, context, context.catalog, unexpanded
        self.flow = Flow(context, [*graph.inputs, *graph.weights, *(name for op in graph.ops for name in op.writes)])
        self._top, self._own_ops, self._forks = self.flow.scope, set(graph.ops), 0

    def finished(self) -> Graph:
        graph, top = self._graph, self._top
        for name, weight in graph.weights.items():
            top.add_weight(name, weight)
        for name, type_ in graph.inputs.items():
            top.declare(name, Value(type_.dtype, type_.shape) if name == KEY else self._input(name, type_))
        names: Names = {name: name for name in (*graph.inputs, *graph.weights)}
        self.run(graph.ops, names, graph.outputs)
        for name in graph.outputs:
            if names[name] != name:
                self._name_output(name, names)
        return pruned(Graph(graph.inputs, top.ops, graph.outputs, top.weights, top.values))

    def run(self, ops: Sequence[Op], names: Names, results: Sequence[str]) -> None:
        """Add the ops where the flow now stands."""
        left, postponed = list(reversed(ops)), set[Op]()
        read = {name for op in ops for name in op.reads}
        while left:
            op = left.pop()
            try:
                self._add(op, names, read, results)
            except _Undecided as undecided:
                apart, dependent = _split([op, *reversed(left)])
                if apart and op not in postponed:  # so that the branch need not hold them
                    postponed.add(op)
                    left = [*reversed(dependent), *reversed(apart)]
                else:
                    left = self._fork(undecided.test, [op, *reversed(left)], names, results)[::-1]

    def next_key(self, op: Op) -> str:
        self.flow.key = self.flow.op(self._type_with(Operator("+")), self.flow.key, key_step(op))
        return self.flow.key

    def _input(self, name: str, type_: TensorType) -> Value:
        ranges = [profile[name] for profile in self._context.settings.profiles]
        for range_ in ranges:
            check_size(name, TensorType(type_.dtype, range_.max))
        spans = [[(one.min[axis], one.opt[axis], one.max[axis]) for one in ranges] for axis in range(type_.ndim)]
        shape = (self._context.symbols.of_input(f"{name}[{axis}]", span) for axis, span in enumerate(spans))
        return Value(type_.dtype, tuple(shape))

    def _add(self, op: Op, names: Names, read: Collection[str], results: Collection[str]) -> None:
        flow, expands = self.flow, self._catalog.trait(op, Expands)
        if expands and not self._unexpanded:
            given = self._expanded(op, names, read)
        elif all(isinstance(names[name], str) for name in op.reads):
            given = self._inferred(op, names)
        elif self._catalog.trait(op, Copies):
            given = {op.writes[0]: names[op.reads[0]]}
        else:
            raise Unsupported(f"{op} reads something that is not a tensor")
        known = [name for name, one in given.items() if not isinstance(one, str) or flow.scope.value(one)]
        for name in op.writes if known else ():  # an op may leave out a slot, but not one that is needed
            if (name in read or name in results) and name not in (given if expands else known):
                raise missing_output(name, op)
        names.update(given)

    def _inferred(self, op: Op, names: Names) -> dict[str, str]:
        flow, reason = self.flow, ""
        if op.regions or self._catalog.trait(op, Expands):
            reason = self._unexpanded or "its converter does not expand its regions"
        elif test := self._size_test(op, names):
            if self._forks < _MOST_FORKS and not self._unexpanded:
                raise _Undecided(test)
            reason = f"the size of axis {test.axis} can be 1 or not, which changes the rank of its result"
        is_own = op in self._own_ops and flow.scope is self._top
        if any(names[name] != name for region in op.regions.values() for name in region.captures):
            raise Unsupported(f"the converter of {op.type} does not expand its regions")
        written = {name: name if is_own else flow.fresh(name) for name in op.writes}
        new = noted(renamed(op, {**{name: names[name] for name in op.reads}, **written}), origins=(op,))
        flow.scope.add(new, stays=is_own and any(name in self._graph.outputs for name in op.writes), host_reason=reason)
        return written

    def _size_test(self, op: Op, names: Names) -> Test | None:
        """For an op whose rank depends on whether a size is 1, where that is open."""
        squeezes, scope = self._catalog.trait(op, Squeezes), self.flow.scope
        if not squeezes or not all(scope.value(names[name]) for name in op.reads):
            return None
        source = names[op.reads[0]]
        for axis in self._catalog.ask(op, squeezes.axes, lambda name: scope.values[names[name]].type):
            if isinstance(size := scope.values[source].shape[axis], Symbolic) and size not in scope.not_one:
                low, high = sizes.bounds_of(sizes.tightened(size))
                if low <= 1 <= high and isinstance(sizes.equal(size, 1), Symbolic):
                    return Test(source, axis)
        return None

    def _expanded(self, op: Op, names: Names, read: Collection[str]) -> dict[str, Any]:
        flow, converter, first = self.flow, self._catalog.converters[op.type], len(self.flow.serials)
        if op.type in self._context.settings.disable_ops:
            raise Unsupported(f"{op.type} is in disable_ops")
        arguments = converter.schema.arguments(op, names.__getitem__)
        regions = {name: Subgraph(region, self, op, name, names) for name, region in op.regions.items()}
        keywords = accepted(converter.convert, {**converter.schema.attributes(op), **regions})
        with self._standing_for(op, names[KEY] if KEY in op.reads else None), blaming(op):
            given = converter.named(op, converter.convert(flow, *arguments, **keywords))
        for name, one in given.items():
            test = flow.torn.get(one) if isinstance(one, str) and name in read else None
            # A condition that the op computed itself would be another tensor in each side of a fork.
            if (
                test
                and (test.axis is not None or flow.serials.get(test.tensor, 0) < first)
                and self._forks < _MOST_FORKS
            ):
                raise _Undecided(test)
        return given

    def _fork(self, test: Test, ops: Sequence[Op], names: Names, results: Sequence[str]) -> list[Op]:
        """Put the first ops into both sides of a branch, until ranks agree again. Returns those that are left."""
        count = 1
        while True:
            count *= 2
            inside, left = ops[:count], list(ops[count:])
            read = {name for op in left for name in op.reads}
            live = [name for op in inside for name in op.writes if name in read or name in results]
            if (given := self._both_ways(test, inside, names, live, read)) is not None:
                names.update(given)
                return left

    def _both_ways(
        self, test: Test, ops: Sequence[Op], names: Names, live: Sequence[str], read: Collection[str]
    ) -> Mapping[str, str] | None:
        """None if a tensor that is `read` later cannot leave the branch, or would lose its known elements."""
        flow, unfit = self.flow, set[str]()

        def side() -> list[str]:
            inner = ChainMap({}, names)
            self.run(ops, inner, live)
            for name in live:
                if not isinstance(inner[name], str) and name not in read:
                    raise Unsupported(f"the rank of a tensor in {name!r} varies")
                value = flow.scope.value(inner[name]) if isinstance(inner[name], str) else None
                if not isinstance(inner[name], str) or (value and value.elements is not None):
                    unfit.add(name)
            return [inner[name] if isinstance(inner[name], str) else test.tensor for name in live]

        self._forks += 1
        try:
            with self._standing_for(ops[0], None):
                given = dict(zip(live, flow.choose(test, side, side), strict=True))
        finally:
            self._forks -= 1
        return None if any(name in read and (name in unfit or given[name] in flow.torn) for name in live) else given

    @contextmanager
    def _standing_for(self, op: Op, key: str | None) -> Iterator[None]:
        flow = self.flow
        before, flow.origin, flow.key = (flow.origin, flow.key), op, key
        try:
            yield
        finally:
            flow.origin, flow.key = before

    def _name_output(self, name: str, names: Names) -> None:
        """The op that computes an output writes it under that name, or else it is copied."""
        top, source = self._top, names[name]
        if not isinstance(source, str):
            raise TrtxError(f"The output {name!r} is not a tensor.")
        kept = {
            *self._graph.outputs,
            *(one for op in top.ops for region in op.regions.values() for one in region.captures),
        }
        if source not in kept and any(source in op.writes and op.regions for op in top.ops):
            top.ops[:] = [renamed(op, {source: name}) if source in (*op.reads, *op.writes) else op for op in top.ops]
            top.declare(name, top.values.get(source))
            names.update({output: name for output in self._graph.outputs if names[output] == source})
        else:
            origins = tuple(op for op in self._graph.ops if name in op.writes)
            top.add(noted(Op(self._type_with(Copies()), {"X": source}, {"Out": name}), origins=origins), stays=True)

    def _type_with(self, trait: Trait) -> str:
        if not (types := [type_ for type_, converter in self._catalog.converters.items() if trait in converter.traits]):
            raise Unsupported(f"no installed package offers an op with the trait {trait}")
        return types[0]


def _split(ops: Sequence[Op]) -> tuple[list[Op], list[Op]]:
    """Those that do not depend on the first, and those that do, with the first itself."""
    apart, dependent, written = list[Op](), [ops[0]], set(ops[0].writes)
    for op in ops[1:]:
        is_apart = written.isdisjoint(op.reads)
        (apart if is_apart else dependent).append(op)
        written.update(() if is_apart else op.writes)
    return apart, dependent
