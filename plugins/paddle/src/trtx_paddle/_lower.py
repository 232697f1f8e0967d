"""Turns a program into a graph whose ops fit their converters."""

from collections.abc import Mapping
from dataclasses import replace

from trtx import Array, Graph, Op, Region, TensorType, TrtxError, Unsupported
from trtx.ext import Registry
from trtx.tooling import check_limit
from trtx_paddle._aliases import Aliases
from trtx_paddle._arguments import settle
from trtx_paddle._arrays import on_arrays
from trtx_paddle._complex import Splitter
from trtx_paddle._constants import Constants
from trtx_paddle._expansions import EXPANSIONS
from trtx_paddle._expansions.fused import marked_as_fused
from trtx_paddle._findings import Findings
from trtx_paddle._modes import refuse_running_statistics, settle_mode
from trtx_paddle._program import ARRAY, Block, Program, Variable, malformed, reads, rename, unsupported_type, with_inner
from trtx_paddle._regions import region_of, without_constant_state
from trtx_paddle._tidy import tidy
from trtx_paddle._value import Builder, Value
from trtx_paddle._versions import Names, single_assignment


def lower(
    program: Program, weights: Mapping[str, Array], registry: Registry, findings: Findings | None = None
) -> Graph:
    """With `findings`, an op that is refused is noted there, and stays in the graph."""
    used = (name for op in with_inner(program.ops) for name in (*reads(op), *op.writes))
    names = Names([*used, *program.outputs, *program.inputs, *program.weights])
    program = single_assignment(program, names)
    weights = {name: value for name, value in weights.items() if name in program.weights and name not in program.inputs}
    program = replace(program, types={**program.types, **{n: TensorType(w.dtype, w.shape) for n, w in weights.items()}})
    if arrays := [name for name in program.outputs if program.types.get(name) == ARRAY]:
        raise unsupported_type(program.label, f"the output {arrays[0]!r}", "tensor array")
    ops = _Lowering(program, names, Constants(weights), registry, findings).run()
    try:
        return Graph(program.inputs, ops, program.outputs, weights).with_outputs(program.outputs)
    except TrtxError as error:
        raise TrtxError(f"{program.label}: {error}") from error


class _Lowering:
    """Of a program, or of one of its blocks, in which each tensor is written once."""

    def __init__(
        self, program: Program, names: Names, constants: Constants, registry: Registry, findings: Findings | None
    ) -> None:
        self._findings = findings
        self._ops: list[Op] = []
        self._registry, self._converters = registry, registry.converters
        self._aliases = Aliases(program, constants)
        self._needed = program.read_names().union(program.writes)
        self._program, self._names = program, names
        self._builder = Builder(names, program.types, constants)
        self._splitter = Splitter(self._builder, registry.converters, program.label)

    def run(self) -> list[Op]:
        program = self._program
        refuse_running_statistics(program)
        for op in program.ops:
            with malformed(f"{program.label}, at {op},"):
                try:
                    self._add(op)
                except TrtxError as error:
                    self._keep_refused(op, error)
            check_limit("ops", len(self._ops), program.label)
        return self._aliases.finish(self._ops, self._names)

    def _keep_refused(self, op: Op, error: TrtxError) -> None:
        if self._findings is None or not op.writes or any(isinstance(one, Block) for one in op.attrs.values()):
            raise error
        self._builder.take()
        attrs = {name: value for name, value in op.attrs.items() if not isinstance(value, Variable)}
        self._ops.append(tidy(replace(op, attrs=attrs), None, self._needed))
        self._findings.refusals[self._ops[-1].writes[0]] = str(error)

    def _add(self, op: Op) -> None:
        self._builder.begin(op)
        converter = self._converters.get(op.type)
        op = settle(self._aliases.redirect(op), self._builder, converter)
        self._aliases.follow(op)
        op = on_arrays(settle_mode(op, self._program), self._builder)
        if self._program.before_paddle_3 and converter and "from_end" in converter.schema.attrs:
            op = replace(op, attrs={**op.attrs, "from_end": False})
        made = self._builder.take()
        op = marked_as_fused(op)
        if self._splitter.concerns(op):
            made += self._splitter.split(op)
        elif op.type in EXPANSIONS and op.type not in self._converters:
            made += self._expand(op)
        else:
            made.append(op)
        for each in made:
            converter = self._converters.get(each.type)
            self._ops += self._with_regions(tidy(each, converter, self._needed))
            self._builder.record(self._ops[-1], converter)
            if self._findings and not converter:
                self._findings.describe(self._ops[-1], self._builder)

    def _with_regions(self, op: Op) -> list[Op]:
        regions = {name: self._region(block) for name, block in op.attrs.items() if isinstance(block, Block)}
        if not regions:
            return [op]
        op = replace(op, attrs={name: one for name, one in op.attrs.items() if name not in regions}, regions=regions)
        return without_constant_state(op) if op.type == "while" else [op]

    def _region(self, block: Block) -> Region:
        outer, constants = self._program, self._builder.constants
        # Only the names of inputs matter: what is written to one of them gets a new name.
        inputs = dict.fromkeys((*block.parameters, *block.captures, *(() if outer.is_json else block.results)), ARRAY)
        inner = replace(outer, inputs=inputs, weights={}, ops=list(block.ops), outputs=list(block.results))
        inner = single_assignment(replace(inner, writes=dict(block.writes)), self._names, in_block=True)
        known = Constants({own: constants[name] for own, name in block.captures.items() if name in constants})
        lowering = _Lowering(inner, self._names, known, self._registry, self._findings)
        ops = lowering.run()
        lowering._aliases.refuse_hidden_writes(list(block.captures))
        parameters = {name: self._names.like(name) for name in block.parameters}
        return region_of(list(parameters.values()), ops, inner.outputs, {**block.captures, **parameters})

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
