"""What can be done with a graph and no device: its reference, its passes and its program."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace

from trtx._errors import TrtxError
from trtx._ir.fusion import Stopwatch
from trtx._ir.graph import ENGINE, FUSED, KERNEL, Graph, all_ops, needed_ops
from trtx._ir.random import KEY, key_of, keyed
from trtx._ir.reference import evaluate_graph
from trtx._ir.types import Array
from trtx._passes.context import Context
from trtx._passes.fuse import asked, fuse
from trtx._passes.lower import lower
from trtx._passes.pipeline import run_passes
from trtx._passes.place import place
from trtx._passes.regions import everywhere
from trtx._plugins.registry import Registry, installed
from trtx._program.program import Program
from trtx._program.settings import Range, Settings


def reference(
    graph: Graph, inputs: Mapping[str, Array], *, seed: int | None = 0, registry: Registry | None = None
) -> dict[str, Array]:
    """The graph's outputs by the ops' references. Use `graph.with_outputs` for inner tensors.

    Random ops draw what they do in `Model.run` with the same `seed`.
    """
    registry = registry or installed()
    registry.require(needed_ops(graph.ops, graph.outputs))
    if missing := [name for name in graph.inputs if name not in inputs and name != KEY]:
        raise TrtxError(f"No data for input {missing[0]!r}. The data holds: {', '.join(inputs) or 'nothing'}.")
    return evaluate_graph(keyed(graph, registry.converters), {**inputs, KEY: key_of(seed)}, registry.converters)


def graph_after(
    last: str,
    graph: Graph,
    settings: Settings,
    registry: Registry | None = None,
    *,
    declined: dict[tuple[str, str], str] | None = None,
    fused: bool = False,
) -> Graph:
    """The graph after a pass. `declined` is filled with why rewrites did not apply, by their name and the op.

    Regions are fused only if `fused`, and then with the fusers' guesses.
    """
    registry = registry or installed()
    context = Context(settings, registry, declined={} if declined is None else declined)
    context.fusers = list(registry.fusers.values()) if fused else []
    return run_passes(graph, context, registry.rewrites, last)


def plan(graph: Graph, settings: Settings, registry: Registry | None = None, *, checked: bool = True) -> Program:
    """The program before fusing, without its plans. Unless `checked`, its engines have no status word."""
    planner = Planner(graph, settings, registry, checked=checked)
    return planner.program(planner.graph)


class Planner:
    """Plans one graph in several ways, with and without fused regions. The passes before `fuse` run once.

    Attributes:
        graph: The graph after `precision`.
    """

    def __init__(
        self, graph: Graph, settings: Settings, registry: Registry | None = None, *, checked: bool = True
    ) -> None:
        self.settings, self.registry = settings, registry or installed()
        self._context = Context(settings, self.registry, checked)
        self.graph = run_passes(graph, self._context, self.registry.rewrites, "precision")

    def has_regions(self) -> bool:
        fusers = asked(self.registry.fusers.values(), self._context)
        return any(fuser.finds(self.graph, self.registry) for fuser in fusers)

    def inside(self, result: str) -> list["Planner | None"]:
        """For each region of the loop or branch that has this result, unless one of its inputs has no fixed rank."""
        holder = next(op for op in self.graph.ops if result in op.writes)
        planners: list[Planner | None] = []
        for graph in (region.graph for region in holder.regions.values()):
            if not graph.values.keys() >= graph.inputs.keys():
                planners.append(None)
                continue
            count = len(self.settings.profiles)
            profiles = (
                {name: Range(*graph.values[name].range(index)) for name in graph.inputs} for index in range(count)
            )
            planners.append(inner := copy(self))
            inner.graph, inner._context = graph, self._context.inside(holder)
            inner.settings = replace(self.settings, profiles=tuple(profiles))
        return planners

    def fuse(
        self, stopwatch: Stopwatch | None = None, spared: Iterable[str] = (), *, exposed: Sequence[str] = ()
    ) -> Graph:
        """The graph after `fuse`, which is `graph` itself if there is no region.

        The loaded ops that are `spared`, as `str(op)`, stay layers. The `exposed` tensors become outputs too.
        """
        context = copy(self._context)
        context.fusers = list(self.registry.fusers.values())
        context.stopwatch, context.spared = stopwatch, frozenset(spared)
        return fuse(replace(self.graph, outputs=[*self.graph.outputs, *exposed]) if exposed else self.graph, context)

    def program(self, graph: Graph) -> Program:
        """The program of `graph`, or of what `fuse` gave, without its plans."""
        program = lower(run_passes(graph, self._context, (), first="overflow"), self._context)
        if all(op.type != FUSED for op in graph.ops):
            return program
        kinds = [block.type for block in all_ops(everywhere(place)(self.graph, self._context).ops)]
        return replace(program, unfused=(kinds.count(ENGINE), kinds.count(KERNEL)))
