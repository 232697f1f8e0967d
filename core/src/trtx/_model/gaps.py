"""Everything that keeps a model's ops from being converted, all at once."""

import keyword
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trtx._errors import TrtxError
from trtx._ir.graph import Op, needed_ops
from trtx._ir.outline import Outline, Signature
from trtx._ir.schema import Schema
from trtx._memory import needing_memory
from trtx._model.api import load
from trtx._plugins.registry import Registry
from trtx._store.built import is_built_file


@dataclass(frozen=True)
class MissingOp:
    """An op type that no package offers.

    Attributes:
        ops: Where the model uses it.
        within: The ops whose regions hold any of those.
    """

    type: str
    ops: Sequence[Op]
    signature: Signature
    within: Sequence[Op]

    @property
    def attributes(self) -> dict[str, list[object]]:
        """The different values that each attribute has."""
        seen: dict[str, dict[str, object]] = defaultdict(dict)
        for op in self.ops:
            for name, value in op.attrs.items():
                seen[name][repr(value)] = value
        return {name: list(values.values()) for name, values in sorted(seen.items())}


@dataclass(frozen=True)
class Gaps:
    """`forms` holds the ops that are known but cannot be taken as they stand, by their type and what is wrong."""

    missing: Sequence[MissingOp]
    forms: Mapping[tuple[str, str], Sequence[Op]]

    @property
    def ops(self) -> set[Op]:
        return {op for ops in (*(one.ops for one in self.missing), *self.forms.values()) for op in ops}


def read_outline(path: Path, registry: Registry) -> Outline:
    """The graph that a build would get. Only if that is lacking in some way is the format's plugin asked for more."""
    try:
        plain = Outline(load(path, registry=registry))
    except TrtxError:
        if outline := _from_plugin(path, registry):
            return outline
        raise
    return (find_gaps(plain, registry).missing and _from_plugin(path, registry)) or plain


def _from_plugin(path: Path, registry: Registry) -> Outline | None:
    outline: Outline | None = None
    with suppress(OSError), needing_memory(f"loading {path}"):  # `load` has explained a file that cannot be read
        if not is_built_file(path):
            outline = registry.manager.call("trtx_outline", path=path, registry=registry)
    return outline


def find_gaps(outline: Outline, registry: Registry) -> Gaps:
    missing, forms, holders = defaultdict(list), defaultdict(list), defaultdict[str, list[Op]](list)
    for op, within in _nested(needed_ops(outline.graph.ops, outline.graph.outputs)):
        if refusal := outline.refusals.get(next(iter(op.writes), "")):
            forms[op.type, _about(op, refusal)].append(op)
        elif converter := registry.converters.get(op.type):
            for problem in _problems(op, converter.schema):
                forms[op.type, problem].append(op)
        else:
            missing[op.type].append(op)
            holders[op.type] += within
    return Gaps(
        [
            MissingOp(
                type_, ops, outline.signatures.get(type_) or Signature.of(ops[0]), [*dict.fromkeys(holders[type_])]
            )
            for type_, ops in missing.items()
        ],
        dict(forms),
    )


def _nested(ops: Iterable[Op], within: tuple[Op, ...] = ()) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    for op in ops:
        yield op, within
        for region in op.regions.values():
            yield from _nested(region.graph.ops, (*within, op))


def _problems(op: Op, schema: Schema) -> Iterator[str]:
    known = {name: value for name, value in op.attrs.items() if name + "_" * keyword.iskeyword(name) in schema.attrs}
    for name, value in op.attrs.items():
        if name not in known:
            yield f"its converter does not know the attribute {name} = {value!r}, which may change the result"
    inputs = {slot: names for slot, names in op.inputs.items() if schema.slot(slot)}
    for slot in op.inputs:
        if slot not in inputs:
            yield f"its converter does not know the input slot {slot}"
    rest = Op(op.type, inputs, op.outputs, known, op.regions)
    for check in (schema.attributes, lambda one: schema.arguments(one, str)):
        try:
            check(rest)
        except TrtxError as error:
            yield _about(op, str(error))


def _about(op: Op, message: str) -> str:
    """Without the op's own name, so that ops with the same problem share a line."""
    return message.replace(str(op), "it" if message.startswith(str(op)) else op.type, 1).rstrip(".")
