"""Turns placed ops into the steps of a program, with networks but no plans yet."""

from collections.abc import Mapping, Sequence

from trtx._compile.engine import Declined, EngineConversion
from trtx._compile.partition import partition
from trtx._compile.placement import Placement, place
from trtx._compile.precision import Widths
from trtx._ir.graph import Graph, Op, needed_ops
from trtx._ir.types import FLOAT32, DType, Shape
from trtx._plugins.registry import Registry, installed
from trtx._program.program import Check, HostStep, KernelStep, Program, Status, Step
from trtx._program.settings import Range, Settings

Seen = Sequence[tuple[int, Mapping[str, Shape]]]
"""Shapes that inner tensors took outside the ranges derived for a profile."""


def plan(
    graph: Graph,
    settings: Settings,
    registry: Registry | None = None,
    *,
    simulated: bool = False,
    seen: Seen = (),
    checked: bool = True,
) -> Program:
    """The program that `compile` would build, without its plans. It needs no GPU."""
    declined: dict[Op, str] = {}
    while True:
        placement = place(graph, settings, registry or installed(), declined, simulated=simulated)
        try:
            return _Planner(graph, placement, seen, checked).program()
        except Declined as late:
            declined.update(dict.fromkeys(placement.origins[late.op], late.reason))


class _Planner:
    def __init__(self, graph: Graph, placement: Placement, seen: Seen, checked: bool) -> None:
        self._checked = checked
        self._graph, self._placement, self._survey, self._seen = graph, placement, placement.survey, seen
        self._widths = Widths(placement.origins, placement.survey)
        self._writer = {name: op for op in placement.origins for name in op.writes}
        self._position = {op: index for index, op in enumerate(placement.origins)}
        self._exact = {*graph.inputs, *graph.outputs, *(n for op in placement.host for n in (*op.reads, *op.writes))}
        self._dtypes: dict[str, DType] = {}

    def program(self) -> Program:
        steps = tuple(self._step(item, outputs) for item, outputs in self._segments())
        read = [*self._graph.outputs, *(name for step in steps for name in step.inputs)]
        constants = {name: self._survey.constants[name] for name in read if name in self._survey.constants}
        for name in self._graph.inputs:
            self._stored_type(name)
        return Program(tuple(self._graph.inputs), tuple(self._graph.outputs), steps, constants, self._dtypes)

    def _segments(self) -> list[tuple[Op | list[Op], tuple[str, ...]]]:
        """Groups and single ops in order, each with the tensors that later ones need from it."""
        outside = {*self._placement.host, *self._placement.kernels}
        needed = set(self._graph.outputs)
        segments: list[tuple[Op | list[Op], tuple[str, ...]]] = []
        for item in reversed(partition(list(self._placement.origins), outside)):
            own = item if isinstance(item, list) else [item]
            outputs = tuple(name for op in own for name in op.writes if name in needed)
            if isinstance(item, list):
                if outputs:
                    ops = self._with_size_arithmetic(needed_ops(item, outputs))
                    needed.update(self._inputs(ops))
                    segments.append((ops, outputs))
            else:
                needed.update(item.reads)
                segments.append((item, outputs))
        return segments[::-1]

    def _with_size_arithmetic(self, ops: list[Op]) -> list[Op]:
        """Each engine recomputes the sizes that it uses: as inputs they would need ranges of values."""
        members, stack = set(ops), list(ops)
        while stack:
            for name in stack.pop().reads:
                if name in self._survey.from_sizes and self._writer[name] not in members:
                    members.add(self._writer[name])
                    stack.append(self._writer[name])
        return sorted(members, key=self._position.__getitem__)

    def _inputs(self, ops: list[Op]) -> list[str]:
        written = {name for op in ops for name in op.writes}
        read = dict.fromkeys(name for op in ops for name in op.reads)
        return [name for name in read if name not in written and name not in self._survey.constants]

    def _step(self, item: Op | list[Op], outputs: tuple[str, ...]) -> Step:
        origins = self._placement.origins
        if isinstance(item, list):
            inputs, count = self._inputs(item), len(self._survey.settings.profiles)
            profiles = [{name: self._range(name, index) for name in inputs} for index in range(count)]
            return EngineConversion(self._survey, self._widths, origins).convert(
                item, profiles, outputs, self._stored_type, f"{outputs[0][:64]}~status" if self._checked else None
            )
        self._widths.ran(item)
        for name in filter(self._survey.knows, (*item.reads, *item.writes)):
            self._stored_type(name)
        labels = tuple(map(str, origins[item]))
        if item in self._placement.host:
            return HostStep(item, outputs, labels, self._placement.host[item])
        kernel = self._survey.registry.kernels[item.type]
        texts = kernel.checks if kernel.checked_slot is None or kernel.checked_slot in item.inputs else ()
        checks = tuple(Check(f"{labels[0]}: {text}") for text in texts)
        return KernelStep(item, outputs, labels, Status(f"{item.writes[0]}~status", checks) if checks else None)

    def _range(self, name: str, profile: int) -> Range:
        low, best, high = self._survey.range(name, profile)
        for shape in (shapes[name] for index, shapes in self._seen if index == profile and name in shapes):
            # Twice the size seen, so that a size that creeps upwards does not rebuild at every step.
            high = tuple(bound if size <= bound else 2 * size for size, bound in zip(shape, high, strict=True))
            low = tuple(map(min, low, shape))
        return Range(low, best, high)

    def _stored_type(self, name: str) -> DType:
        if name not in self._dtypes:
            dtype = self._survey.optimal(name).dtype
            if name not in self._exact:
                constant = name in self._survey.constants and self._widths.is_adjustable(name)
                dtype = FLOAT32 if constant else self._widths.stored_type(name)  # a kernel's weights are not narrowed
            self._dtypes[name] = dtype
        return self._dtypes[name]
