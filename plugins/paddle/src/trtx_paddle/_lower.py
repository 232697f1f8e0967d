"""Turns a program into a graph whose ops fit their converters."""

from collections.abc import Mapping
from dataclasses import replace

from trtx import Array, Graph, Op, TensorType, TrtxError, Unsupported
from trtx.ext import Registry
from trtx.tooling import check_limit
from trtx_paddle._aliases import Aliases
from trtx_paddle._arguments import settle
from trtx_paddle._constants import Constants
from trtx_paddle._expansions import EXPANSIONS
from trtx_paddle._modes import refuse_running_statistics, settle_mode
from trtx_paddle._program import Program, malformed, rename
from trtx_paddle._tidy import tidy
from trtx_paddle._value import Builder, Value
from trtx_paddle._versions import Names, single_assignment


def lower(program: Program, weights: Mapping[str, Array], registry: Registry) -> Graph:
    names = Names(program.read_names().union(program.inputs, program.weights, *(op.writes for op in program.ops)))
    program = single_assignment(program, names)
    refuse_running_statistics(program)
    weights = {name: value for name, value in weights.items() if name in program.weights and name not in program.inputs}
    program = replace(program, types={**program.types, **{n: TensorType(w.dtype, w.shape) for n, w in weights.items()}})
    lowering = _Lowering(program, names, Constants(weights), registry)
    for op in program.ops:
        with malformed(f"{program.label}, at {op},"):
            lowering.add(op)
        check_limit("ops", len(lowering.ops), program.label)
    ops = lowering.aliases.finish(lowering.ops, names)
    try:
        return Graph(program.inputs, ops, program.outputs, weights).with_outputs(program.outputs)
    except TrtxError as error:
        raise TrtxError(f"{program.label}: {error}") from error


class _Lowering:
    def __init__(self, program: Program, names: Names, constants: Constants, registry: Registry) -> None:
        self.ops: list[Op] = []
        self._converters = registry.converters
        self.aliases = Aliases(program, constants)
        self._needed = program.read_names().union(program.writes)
        self._program = program
        self._builder = Builder(names, program.types, constants)

    def add(self, op: Op) -> None:
        self._builder.begin(op)
        converter = self._converters.get(op.type)
        op = settle(self.aliases.redirect(op), self._builder, converter)
        self.aliases.follow(op)
        op = settle_mode(op, self._program)
        if self._program.before_paddle_3 and converter and "from_end" in converter.schema.attrs:
            op = replace(op, attrs={**op.attrs, "from_end": False})
        made = self._builder.take()
        if converter is None and op.type in EXPANSIONS:
            made += self._expand(op)
        else:
            made.append(op)
        for each in made:
            converter = self._converters.get(each.type)
            self.ops.append(tidy(each, converter, self._needed))
            self._builder.record(self.ops[-1], converter)

    def _expand(self, op: Op) -> list[Op]:
        """Ops with converters that do the work of one without. A form that they cannot do stays as it is."""
        expansion, builder = EXPANSIONS[op.type], self._builder
        op = tidy(op, expansion, self._needed)
        arguments = expansion.schema.arguments(op, builder.value)
        try:
            results: dict[str, Value] = expansion.named(
                op, expansion.reference(*arguments, **expansion.schema.attributes(op))
            )
            if any(name in self._needed and name not in results for name in op.writes):
                raise Unsupported
        except Unsupported:
            builder.take()
            return [op]
        renamed = {builder.own(value).name: name for name, value in results.items()}
        return [rename(each, renamed, renamed) for each in builder.take()]
