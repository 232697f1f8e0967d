"""The view of the graph that rewrites read and edit."""

from __future__ import annotations

import builtins
import itertools
from collections import ChainMap, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from trtx._errors import TrtxError
from trtx._ir.graph import Graph, Op, in_order, noted, renamed
from trtx._ir.reference import evaluate
from trtx._ir.sizes import CORNERS, MIN, OPT, POINTS
from trtx._ir.traits import Filter, Trait, Weighted
from trtx._ir.types import Array, TensorType
from trtx._ir.value import Value
from trtx._passes.context import Context
from trtx._passes.exactness import exact_tensors
from trtx._passes.infer import Inference
from trtx._passes.terms import Call, Operand, Spelling, Term

T = TypeVar("T", bound=Trait)
Kind = str | type[Trait]
"""An op type, or a trait that stands for every op type that has it."""

_MOST_RENAMED = 64  # renaming one input copies them all, so doing it for each input of a wider op would be quadratic


class Editor:
    """The ops that run on the device. Those that fall back, or that a third party overrides, cannot be seen or edited.

    Attributes:
        settings: What the user asked for.
        use_kernels: Whether a rewrite may bring in an op that is only worth having as a kernel.
        pending: The ops that rewrites have yet to be tried on.
    """

    def __init__(self, graph: Graph, context: Context) -> None:
        self.settings, self.use_kernels = context.settings, context.settings.kernels != "never"
        self.pending: deque[Op] = deque()
        self._graph, self._context, self._catalog = graph, context, context.catalog
        self._values, self._weights, self._outputs = dict(graph.values), dict(graph.weights), set(graph.outputs)
        self._exact = exact_tensors(graph, context.catalog, graph.outputs if context.holders else ())
        self._place: dict[Op, int] = {}
        self._writer: dict[str, Op] = {}
        self._readers: dict[str, dict[Op, None]] = defaultdict(dict)
        self._numbers = itertools.count()
        for index, op in enumerate(graph.ops):
            self._insert(op, index)

    def __contains__(self, op: Op) -> bool:
        """Whether the op is in the graph, and can be edited."""
        return op in self._place and op.notes.site not in ("host", "flow") and op.type not in self._catalog.overridden

    def __getitem__(self, name: str) -> Term:
        return Term(self._catalog, name)

    def graph(self) -> Graph:
        ops = in_order(sorted(self._place, key=self._place.__getitem__), {*self._graph.inputs, *self._weights})
        graph = Graph(self._graph.inputs, ops, self._graph.outputs, self._weights, self._values)
        return graph.with_outputs(graph.outputs)

    def is_a(self, op: Op, *kinds: Kind) -> bool:
        """Whether an op is of one of the types, or has one of the traits. With none given, it is."""
        return not kinds or any(op.type == kind if isinstance(kind, str) else self.trait(op, kind) for kind in kinds)

    def producer(self, name: str, *kinds: Kind) -> Op | None:
        """The op that writes a tensor, if it can be edited and, where kinds are given, is of one of them."""
        op = self._writer.get(name)
        return op if op and op in self and self.is_a(op, *kinds) else None

    def feeder(self, name: str, *kinds: Kind) -> Op | None:
        """As `producer`, but only if one editable op reads the tensor, and nothing else needs it."""
        return self.producer(name, *kinds) if self.only_reader(name) else None

    def readers(self, name: str) -> list[Op]:
        """The editable ops that read a tensor. Others may too: see `only_reader`."""
        return [op for op in self._readers[name] if op in self]

    def needed(self, name: str) -> bool:
        """Whether any op reads a tensor, or it is an output."""
        return bool(self._readers[name]) or name in self._outputs

    def all_readers(self, name: str) -> list[Op]:
        """Every op that reads a tensor, or none if one of them cannot be edited or the tensor is an output."""
        readers = self.readers(name)
        return readers if name not in self._outputs and len(readers) == len(self._readers[name]) else []

    def only_reader(self, name: str, *kinds: Kind) -> Op | None:
        """The one op that reads a tensor, if it is editable and nothing else needs the tensor."""
        if name in self._outputs or len(self._readers[name]) != 1:
            return None
        return next((op for op in self.readers(name) if self.is_a(op, *kinds)), None)

    def constant(self, name: str) -> Array | None:
        return self._weights.get(name)

    def value(self, name: str) -> Value:
        """A tensor's type, layout and sizes. Two symbolic sizes are one object if they are proven equal."""
        return self._values[name]

    def type(self, name: str) -> TensorType:
        """With -1 for each size that is not proven to be fixed."""
        return TensorType(self._values[name].dtype, self._values[name].type.shape, self.constant(name))

    def optimal(self, name: str) -> TensorType:
        """A tensor's type at the optimal input shapes."""
        return TensorType(self._values[name].dtype, self._values[name].at(OPT).shape, self.constant(name))

    def must_be_exact(self, name: str) -> bool:
        """Whether a tensor's last bit can decide a later result, so that no rewrite may round it in another way."""
        return name in self._exact

    def attrs(self, op: Op) -> dict[str, Any]:
        """An op's attributes with the defaults filled in."""
        return self._catalog.converters[op.type].schema.attributes(op)

    def trait(self, op: Op, kind: builtins.type[T]) -> T | None:
        return self._catalog.trait(op, kind)

    def ask(self, op: Op, rule: Any) -> Any:
        """Call a trait's function on the types of an op's inputs."""
        return self._catalog.ask(op, rule, self.type)

    def filter(self, op: Op) -> Filter | None:
        """The weights of a convolution or a product, if they are constant."""
        found: Filter | None = self.ask(op, weighted.read) if (weighted := self.trait(op, Weighted)) else None
        return found

    def evaluate(self, op: Op, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """An op's outputs by its reference, for these inputs and its constants."""
        return evaluate(self._catalog.converters[op.type], op, {**self._constants_of(op), **inputs}.__getitem__)

    def offers(self, *types: str) -> bool:
        """Whether new ops of these types may be added."""
        barred = {*self._catalog.overridden, *self.settings.disable_ops}
        return all(type_ in self._catalog.converters and type_ not in barred for type_ in types)

    def fresh(self, hint: str) -> str:
        """A name for a new tensor."""
        while (name := f"{hint.partition('~')[0]}~{next(self._numbers)}") in self._values or name in self._writer:
            pass
        return name

    def add_constant(self, value: Array, hint: str) -> str:
        """Give computed floats as float64: they are narrowed once, where they are used, and only if they fit."""
        name = self.fresh(hint)
        self._weights[name], self._values[name] = value, Value.of(value)
        return name

    def call(self, type_: str, inputs: Mapping[str, Any], /, **attrs: Any) -> Call:
        """A new op for `build`, with an operand, a list of them or None for each slot."""
        return Call(self._catalog, type_, inputs, attrs, {})

    def again(self, op: Op, **slots: Operand | None) -> Term:
        """The first result of an op like this one, with other inputs in some slots."""
        return self.call(op.type, {**op.inputs, **slots}, **op.attrs)[
            next(s for s, names in op.outputs.items() if names[0] in self._values)
        ]

    def refiltered(self, op: Op, source: Operand, weights: Array | None, bias: Array | None) -> Term:
        """The result of an op like this one on another source, with other weights and another bias: see `Filter`."""
        filter = self.filter(op)
        assert filter is not None
        return self.again(op, **{filter.source: source}, **filter.slots(weights, bias))

    def build(self, old: Sequence[Op], results: Mapping[str, Term]) -> str | None:
        """Swap ops for the formulas that give their tensors. If that cannot be, returns why, and changes nothing."""
        spelling = Spelling(results, self.fresh)
        return self._swap(old, list(spelling), spelling.constants)

    def replace(self, old: Sequence[Op], new: Sequence[Op]) -> bool:
        """Swap ops for others, given in order, that write every tensor of theirs that is still needed.

        Returns False, and changes nothing, if a new op could not run on the device. Ops left unread are dropped.
        """
        return self._swap(old, new, {}) is None

    def bypass(self, op: Op, output: str, source: str) -> bool:
        """Remove an op whose tensor `output` equals `source`. Returns False if the op has to stay."""
        if any(self.needed(name) for name in op.writes if name != output):
            return False
        if output not in self._outputs and all(map(self._can_rename, self._readers[output])):
            self._rename([*self._readers[output]], output, source, op)
            return True
        # The tensor must keep its name, so the op before writes it instead.
        if (producer := self.producer(source)) and self.only_reader(source) is op:
            self._values[output] = self._values[source]
            self._rename([producer], source, output, op)
            return True
        return False

    def _swap(self, old: Sequence[Op], new: Sequence[Op], constants: Mapping[str, Array]) -> str | None:
        kept = {name for op in new for name in op.writes}
        for name in (name for op in old for name in op.writes if name not in kept):
            if name in self._outputs or any(reader not in old for reader in self._readers[name]):
                raise TrtxError(f"a rewrite drops the tensor {name!r}, which is still needed")
        origins = tuple(dict.fromkeys(origin for op in old for origin in op.notes.origins))
        values = ChainMap({name: Value.of(array) for name, array in constants.items()}, self._values)
        inferred = []
        for op in new:
            if not self.offers(op.type):
                return f"The op {op.type} is not installed, or is disabled or overridden."
            inference = Inference(op, values, self._context, [MIN])  # the ops that it replaces took the others
            results = inference.results()
            if inference.no_layers and (inference.no_kernel or not self.use_kernels):
                return f"A new {op.type} could not run on the device, because {inference.no_layers}."
            values.update({name: self._unchanged(name, value) for name, value in results.items()})
            inferred.append(noted(op, origins=origins, no_layers=inference.no_layers, no_kernel=inference.no_kernel))
        self._values.update(values.maps[0])
        self._weights.update(constants)
        if any(name in self._exact for op in old for name in op.writes):
            self._exact.update(kept)
        place = max(map(self._remove, old))
        for op in inferred:
            self._insert(op, place)
        self._drop_unread(name for op in old for name in op.reads)
        return None

    def _unchanged(self, name: str, now: Value) -> Value:
        """A tensor that keeps its name keeps what is known of it, which its readers rely on."""
        was = self._values.get(name, now)
        points = [profile * POINTS + corner for profile in range(len(self.settings.profiles)) for corner in CORNERS]
        if was.by_data or now.by_data:  # such sizes are guesses, which need not agree
            differs = (was.dtype, was.ndim) != (now.dtype, now.ndim)
        else:
            differs = was is not now and any(was.at(point) != now.at(point) for point in points)
        if differs:
            raise TrtxError(f"a rewrite turns the tensor {name!r} from {was.type} into {now.type}")
        return replace(was, layout=now.layout)

    def _constants_of(self, op: Op) -> dict[str, Array]:
        return {name: self._weights[name] for name in op.reads if name in self._weights}

    def _can_rename(self, op: Op) -> bool:
        return op in self and len(op.reads) <= _MOST_RENAMED

    def _rename(self, ops: Sequence[Op], before: str, after: str, gone: Op) -> None:
        self._remove(gone)
        also_from = gone.notes.origins
        for op in ops:
            place = self._remove(op)
            self._insert(noted(renamed(op, {before: after}), origins=(*op.notes.origins, *also_from)), place)
            also_from = ()

    def _insert(self, op: Op, place: int) -> None:
        self._place[op] = place
        self._writer.update(dict.fromkeys(op.writes, op))
        for name in op.reads:
            self._readers[name][op] = None
        self.pending.append(op)
        self.pending.extend(reader for name in op.writes for reader in self._readers[name])
        self.pending.extend(self._writer[name] for name in op.reads if name in self._writer)

    def _remove(self, op: Op) -> int:
        for name in op.writes:
            del self._writer[name]
        for name in op.reads:
            self._readers[name].pop(op, None)
        return self._place.pop(op)

    def _drop_unread(self, names: Iterable[str]) -> None:
        stack = list(names)
        while stack:
            name = stack.pop()
            if name in self._weights and name not in self._graph.weights and not self.needed(name):
                del self._weights[name], self._values[name]  # each fold into a filter would else keep a copy of it
            elif (op := self.producer(name)) and not any(map(self.needed, op.writes)):
                self._remove(op)
                stack += op.reads
