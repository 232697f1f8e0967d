"""Rewrites, and the view of the graph that they edit."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtx._compile.survey import Survey
from trtx._errors import TrtxError
from trtx._ir.graph import Op, in_order, needed_ops
from trtx._ir.reference import blaming
from trtx._ir.types import Array, TensorType
from trtx._program.settings import Settings

_MOST_RENAMED = 64  # renaming one input copies them all, so doing it for each input of a wider op would be quadratic


@dataclass(frozen=True)
class Rewrite:
    """`apply(editor, op)` is tried on each op of the `types`, and again whenever a neighbour of that op changes."""

    types: tuple[str, ...]
    apply: Callable[["Editor", Op], object]
    late: bool = False


def rewrite(*types: str, late: bool = False) -> Callable[[Callable[["Editor", Op], object]], Rewrite]:
    """Make a function a rewrite of ops of these types. It returns without editing if it does not match.

    A `late` one waits until no other matches, because its result would hide their patterns.
    """
    return lambda apply: Rewrite(types, apply, late)


class Editor:
    """The ops that run on the device. Those that fall back, or that a third party overrides, cannot be seen or edited.

    Attributes:
        settings: What the user asked for.
        use_kernels: Whether a rewrite may bring in an op that is only worth having as a kernel.
    """

    def __init__(
        self, ops: Sequence[Op], outputs: Sequence[str], survey: Survey, frozen: set[Op], *, use_kernels: bool
    ) -> None:
        self.settings: Settings = survey.settings
        self.use_kernels = use_kernels
        self._survey, self._frozen, self._outputs = survey, frozen, set(outputs)
        self._origins: dict[Op, tuple[Op, ...]] = {}
        self._writer: dict[str, Op] = {}
        self._readers: dict[str, dict[Op, None]] = defaultdict(dict)
        self._pending: deque[Op] = deque()
        self._numbers = itertools.count()
        for op in ops:
            self._insert(op, (op,))

    def producer(self, name: str, *types: str) -> Op | None:
        """The op that writes a tensor, if it can be edited and, where types are given, is of one of them."""
        op = self._writer.get(name)
        return op if op and op not in self._frozen and (not types or op.type in types) else None

    def readers(self, name: str) -> list[Op]:
        """The editable ops that read a tensor. Others may too: see `only_reader`."""
        return [op for op in self._readers[name] if op not in self._frozen]

    def needed(self, name: str) -> bool:
        """Whether any op reads a tensor, or it is an output."""
        return bool(self._readers[name]) or name in self._outputs

    def all_readers(self, name: str) -> list[Op]:
        """Every op that reads a tensor, or none if one of them cannot be edited or the tensor is an output."""
        readers = self.readers(name)
        return readers if name not in self._outputs and len(readers) == len(self._readers[name]) else []

    def only_reader(self, name: str, *types: str) -> Op | None:
        """The one op that reads a tensor, if it is editable and nothing else needs the tensor."""
        if name in self._outputs or len(self._readers[name]) != 1:
            return None
        return next((op for op in self.readers(name) if not types or op.type in types), None)

    def constant(self, name: str) -> Array | None:
        return self._survey.constants.get(name)

    def type(self, name: str) -> TensorType:
        """With -1 for each size that is not proven to be fixed."""
        return self._survey.proven(name)

    def optimal(self, name: str) -> TensorType:
        """A tensor's type at the optimal input shapes."""
        return self._survey.optimal(name)

    def attrs(self, op: Op) -> dict[str, Any]:
        """An op's attributes with the defaults filled in."""
        return self._survey.registry.converters[op.type].schema.attributes(op)

    def offers(self, *types: str) -> bool:
        """Whether new ops of these types may be added."""
        registry = self._survey.registry
        barred = {*registry.overridden, *self.settings.disable_ops}
        return all(type_ in registry.converters and type_ not in barred for type_ in types)

    def fresh(self, hint: str) -> str:
        """A name for a new tensor."""
        while self._survey.knows(name := f"{hint}~{next(self._numbers)}") or name in self._writer:
            pass
        return name

    def add_constant(self, value: Array, hint: str) -> str:
        """Give computed floats as float64: they are narrowed once, where they are used, and only if they fit."""
        name = self.fresh(hint)
        self._survey.add_constant(name, value)
        return name

    def replace(self, old: Sequence[Op], new: Sequence[Op]) -> bool:
        """Swap ops for others, given in order, that write every tensor of theirs that is still needed.

        Returns False, and changes nothing, if a new op could not run on the device. Ops left unread are dropped.
        """
        kept = {name for op in new for name in op.writes}
        for name in (name for op in old for name in op.writes if name not in kept):
            if name in self._outputs or any(reader not in old for reader in self._readers[name]):
                raise TrtxError(f"a rewrite drops the tensor {name!r}, which is still needed")
        before = {name: self._survey.type(name) for name in kept if self._survey.knows(name)}
        if not self.offers(*(op.type for op in new)) or not all(map(self._runs_on_device, new)):
            given = {name for op in old for name in op.reads if self._writer.get(name) not in old}
            for restored in in_order(old, given):
                self._survey.add(restored)
            return False
        for name, was in before.items():
            if (now := self._survey.type(name)) != was:
                raise TrtxError(f"a rewrite turns the tensor {name!r} from {was} into {now}")
        origins = tuple(dict.fromkeys(origin for op in old for origin in self._remove(op)))
        for op in new:
            self._insert(op, origins)
        self._drop_unread(name for op in old for name in op.reads)
        return True

    def bypass(self, op: Op, output: str, source: str) -> bool:
        """Remove an op whose tensor `output` equals `source`. Returns False if the op has to stay."""
        if any(self.needed(name) for name in op.writes if name != output):
            return False
        if output not in self._outputs and all(map(self._can_rename, self._readers[output])):
            self._rename([*self._readers[output]], {output: source}, self._remove(op))
            return True
        # The tensor must keep its name, so the op before writes it instead.
        if (producer := self.producer(source)) and self.only_reader(source) is op:
            self._rename([producer], {source: output}, self._remove(op))
            return True
        return False

    def _can_rename(self, op: Op) -> bool:
        return op not in self._frozen and sum(map(len, op.inputs.values())) <= _MOST_RENAMED

    def _runs_on_device(self, op: Op) -> bool:
        verdict = self._survey.add(op)
        return not verdict.no_layers or (not verdict.no_kernel and self.settings.kernels != "never")

    def _rename(self, ops: Sequence[Op], names: Mapping[str, str], also_from: tuple[Op, ...]) -> None:
        def renamed(slots: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
            return {slot: [names.get(name, name) for name in tensors] for slot, tensors in slots.items()}

        for op in ops:
            new = Op(op.type, renamed(op.inputs), renamed(op.outputs), op.attrs)
            self._survey.verdicts[new] = self._survey.verdicts[op]
            self._insert(new, (*self._remove(op), *also_from))
            also_from = ()

    def _insert(self, op: Op, origins: tuple[Op, ...]) -> None:
        self._origins[op] = origins
        self._writer.update(dict.fromkeys(op.writes, op))
        for name in op.reads:
            self._readers[name][op] = None
        self._pending.append(op)
        self._pending.extend(reader for name in op.writes for reader in self._readers[name])
        self._pending.extend(self._writer[name] for name in op.reads if name in self._writer)

    def _remove(self, op: Op) -> tuple[Op, ...]:
        for name in op.writes:
            del self._writer[name]
        for name in op.reads:
            self._readers[name].pop(op, None)
        return self._origins.pop(op)

    def _drop_unread(self, names: Iterable[str]) -> None:
        stack = list(names)
        while stack:
            op = self.producer(stack.pop())
            if op and not any(map(self.needed, op.writes)):
                self._remove(op)
                stack += op.reads


def run_rewrites(editor: Editor, rewrites: Sequence[Rewrite]) -> dict[Op, tuple[Op, ...]]:
    """Rewrite until nothing matches. Returns the ops in order, each with the loaded ops that it stands for."""
    loaded = {op: index for index, op in enumerate(editor._origins)}
    _exhaust(editor, [one for one in rewrites if not one.late])
    editor._pending.extend(editor._origins)
    _exhaust(editor, rewrites)
    ops = sorted(editor._origins, key=lambda op: max(map(loaded.__getitem__, editor._origins[op])))
    ops = in_order(ops, {name for op in ops for name in op.reads if name not in editor._writer})
    return {op: editor._origins[op] for op in needed_ops(ops, editor._outputs)}


def _exhaust(editor: Editor, rewrites: Sequence[Rewrite]) -> None:
    by_type = defaultdict(list)
    for one in rewrites:
        for type_ in one.types:
            by_type[type_].append(one)
    budget = 100 * (len(editor._origins) + 10)
    while editor._pending:
        op = editor._pending.popleft()
        for one in by_type[op.type]:
            if op in editor._origins and op not in editor._frozen:
                with blaming(op):
                    one.apply(editor, op)
                budget -= op not in editor._origins
                if budget < 0:
                    raise TrtxError(f"Rewrites of {op.type} undo each other without end; one is {one.apply!r}.")
