"""The graph: immutable ops over named tensors, each written once."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trtx._errors import TrtxError, did_you_mean
from trtx._ir.types import Array, DType, TensorType
from trtx._ir.value import Value
from trtx._limits import check_limit

if TYPE_CHECKING:
    from trtx._ir.fusion import Fusion

Slots = Mapping[str, str | Sequence[str]]
CAST, ENGINE, KERNEL, FUSED, HOST = "trtx.cast", "trtx.engine", "trtx.kernel", "trtx.fused", "trtx.host"
LOOP, BRANCH = CONTROL = "trtx.loop", "trtx.branch"
OWN_OPS = CAST, ENGINE, KERNEL, FUSED, HOST, *CONTROL
"""The only op types that the core knows. Passes add them: a change of float type, and others that run their regions."""
UNTYPED = TensorType(object, ())
"""The type of a region's input, where that is not known."""


@dataclass(frozen=True)
class Notes:
    """What the passes have found out about an op, and decided.

    Attributes:
        origins: The loaded ops that it stands for.
        no_layers: Why it cannot be TensorRT's layers, or nothing if it can.
        no_kernel: Why it cannot be a kernel, or nothing if it can.
        reason: Why it runs on the host.
        dtype: The float type that its layers compute in, where that is narrower than float32.
        passes_on: Inputs in which an element that is not finite must make the result NaN, so that it is noticed.
        watches: Results that the device checks at each call for elements that are not finite.
        fusion: The generated kernels that compute its region.
    """

    origins: tuple["Op", ...] = ()
    no_layers: str = ""
    no_kernel: str = ""
    site: Literal["layers", "kernel", "fused", "host", "flow"] = "layers"
    reason: str = ""
    dtype: DType | None = None
    passes_on: tuple[str, ...] = ()
    watches: tuple[str, ...] = ()
    fusion: "Fusion | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class Region:
    """A graph inside an op. Its own tensors may have the names of outer ones.

    Attributes:
        captures: Those of its inputs that it reads from outside, by the same name. The others are its parameters.
        results: Its outputs in order, in which one may repeat.
    """

    graph: "Graph"
    captures: tuple[str, ...]
    results: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "results", tuple(self.results or self.graph.outputs))

    @classmethod
    def of(cls, parameters: Sequence[str], ops: Sequence["Op"], results: Sequence[str]) -> "Region":
        """The part of the ops that the results need. It captures all that is neither a parameter nor their own."""
        if len(set(parameters)) < len(parameters):
            raise TrtxError(
                f"A region's parameters must all have different names, but they are {', '.join(parameters)}."
            )
        own = {*parameters, *(name for op in ops for name in op.writes)}
        ops = needed_ops(in_order(ops, {name for op in ops for name in op.reads} - own | set(parameters)), results)
        used = dict.fromkeys([*(name for op in ops for name in op.reads), *results])
        captures = tuple(name for name in used if name not in own)
        return cls(Graph(dict.fromkeys((*parameters, *captures), UNTYPED), ops, results), captures, tuple(results))

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.graph.inputs if name not in self.captures)


@dataclass(frozen=True, eq=False, init=False)
class Op:
    """One op. A slot maps to the names of its tensors; attributes are what JSON can hold."""

    type: str
    inputs: Mapping[str, tuple[str, ...]]
    outputs: Mapping[str, tuple[str, ...]]
    attrs: Mapping[str, object]
    regions: Mapping[str, Region] = field(repr=False)
    notes: Notes = field(repr=False)

    def __init__(
        self,
        type: str,
        inputs: Slots,
        outputs: Slots,
        attrs: Mapping[str, object] | None = None,
        regions: Mapping[str, Region] | None = None,
        notes: Notes | None = None,
    ) -> None:
        object.__setattr__(self, "type", type)
        object.__setattr__(self, "inputs", _filled(inputs))
        object.__setattr__(self, "outputs", _filled(outputs))
        object.__setattr__(self, "attrs", dict(attrs or {}))
        object.__setattr__(self, "regions", dict(regions or {}))
        object.__setattr__(self, "notes", notes or Notes())

    @cached_property
    def reads(self) -> tuple[str, ...]:
        captures = (region.captures for region in self.regions.values())
        return tuple(name for names in (*self.inputs.values(), *captures) for name in names)

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(name for names in self.outputs.values() for name in names)

    def __str__(self) -> str:
        return f"{self.type} ({next(iter(self.writes), 'no output')})"


def noted(op: Op, **notes: Any) -> Op:
    return replace(op, notes=replace(op.notes, **notes))


def renamed(op: Op, names: Mapping[str, str]) -> Op:
    """The op with some of its tensors changed for others. Those that a region captures can be only before `infer`."""
    inputs, outputs = (
        {slot: tuple(names.get(name, name) for name in tensors) for slot, tensors in side.items()}
        for side in (op.inputs, op.outputs)
    )
    regions = dict(op.regions)
    for key, region in op.regions.items():
        if new := {name: names[name] for name in region.captures if names.get(name, name) != name}:
            ops = [renamed(one, new) for one in region.graph.ops]
            regions[key] = Region.of(region.parameters, ops, [new.get(name, name) for name in region.results])
    return replace(op, inputs=inputs, outputs=outputs, regions=regions)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "~"
    return name


def _filled(slots: Slots) -> dict[str, tuple[str, ...]]:
    return {slot: (names,) if isinstance(names, str) else tuple(names) for slot, names in slots.items() if names}


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Ops in an order in which they can run. Making one checks it and, if need be, sorts the ops.

    `values` is empty until the graph is inferred. Then it lacks only the tensors of which nothing is known.
    `file` is the graph file that it was loaded from, beside which its shapes may be declared.
    """

    inputs: Mapping[str, TensorType]
    ops: Sequence[Op]
    outputs: Sequence[str]
    weights: Mapping[str, Array] = field(default_factory=dict)
    values: Mapping[str, Value] = field(default_factory=dict)
    file: Path | None = None

    def __post_init__(self) -> None:
        check_limit("ops", len(self.ops), "The graph")
        if both := self.inputs.keys() & self.weights.keys():
            raise TrtxError(f"Tensor {min(both)!r} is both an input and a weight.")
        given = {*self.inputs, *self.weights}
        object.__setattr__(self, "ops", tuple(in_order(self.ops, given)))
        object.__setattr__(self, "outputs", tuple(dict.fromkeys(self.outputs)))
        defined = given.union(*(op.writes for op in self.ops))
        for name in self.outputs:
            if name not in defined:
                raise TrtxError(f"Output {name!r} is an undefined tensor.{did_you_mean(name, defined)}")

    def with_outputs(self, outputs: Iterable[str]) -> "Graph":
        """The part of the graph that computes these tensors, inner ones too. Inputs stay as they are."""
        outputs = tuple(outputs)
        ops = needed_ops(replace(self, outputs=outputs).ops, outputs)
        used = set(outputs).union(*(op.reads for op in ops))
        weights = {name: value for name, value in self.weights.items() if name in used}
        used.update(self.inputs, *(op.writes for op in ops))
        values = {name: value for name, value in self.values.items() if name in used}
        return Graph(self.inputs, ops, outputs, weights, values, self.file)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {type_}" for name, type_ in self.inputs.items())
        return f"<Graph ({inputs}) -> ({', '.join(self.outputs)}), {len(self.ops)} ops>"


def all_ops(ops: Iterable[Op]) -> Iterator[Op]:
    """The ops, each followed by those in its regions."""
    for op in ops:
        yield op
        for region in op.regions.values():
            yield from all_ops(region.graph.ops)


def only_measures(op: Op, graph: Graph) -> bool:
    """Whether sizes and constants decide its results, so that it reads no elements of any other tensor."""
    results = [graph.values[name] for name in op.writes if name in graph.values]
    return bool(results) and all(value.elements is not None for value in results)


def needed_ops(ops: Sequence[Op], outputs: Iterable[str]) -> list[Op]:
    """Those of the ordered ops that the outputs depend on."""
    wanted = set(outputs)
    needed = []
    for op in reversed(ops):
        if not wanted.isdisjoint(op.writes):
            needed.append(op)
            wanted.update(op.reads)
    return needed[::-1]


def in_order(ops: Sequence[Op], given: set[str]) -> list[Op]:
    """The ops with each after those that it reads from, and otherwise as they came."""
    writer: dict[str, int] = {}
    for index, op in enumerate(ops):
        for name in op.writes:
            if name in given or name in writer:
                raise TrtxError(f"Tensor {name!r} is defined twice, the second time by {op.type}. Rename one.")
            writer[name] = index
    readers = defaultdict(list)
    waiting = [0] * len(ops)
    for index, op in enumerate(ops):
        for name in op.reads:
            if name in writer:
                readers[writer[name]].append(index)
                waiting[index] += 1
            elif name not in given:
                raise TrtxError(f"{op} reads the undefined tensor {name!r}.{did_you_mean(name, [*given, *writer])}")
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(ops[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(ops):
        index, seen = next(index for index, count in enumerate(waiting) if count), set()
        while index not in seen:  # walk upstream until an op repeats: that one is on the cycle, not merely after it
            seen.add(index)
            index = next(writer[name] for name in ops[index].reads if name in writer and waiting[writer[name]])
        raise TrtxError(f"The graph has a cycle: {ops[index]} depends on its own output.")
    return order
